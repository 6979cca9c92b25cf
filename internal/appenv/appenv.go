// Package appenv makes the variables that an app and its buildpacks both get.
package appenv

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"dea/internal/protocol"
)

// databaseSchemes maps a binding's scheme to the one that DATABASE_URL has.
var databaseSchemes = map[string]string{
	"mysql": "mysql2", "mysql2": "mysql2",
	"postgres": "postgres", "postgresql": "postgres",
	"db2": "ibmdb", "informix": "ibmdb",
}

// Services gives VCAP_SERVICES and, if there is any binding, DATABASE_URL: the first database's, or empty.
func Services(bindings []protocol.Service) []string {
	byLabel := map[string][]protocol.Service{}
	for _, binding := range bindings {
		if string(binding.Credentials) == "null" {
			binding.Credentials = nil
		}
		byLabel[binding.Label] = append(byLabel[binding.Label], binding)
	}
	env := []string{"VCAP_SERVICES=" + JSON(byLabel)}
	if len(bindings) > 0 {
		env = append(env, "DATABASE_URL="+databaseURL(bindings))
	}
	return env
}

func databaseURL(bindings []protocol.Service) string {
	for _, binding := range bindings {
		var credentials struct {
			URI string `json:"uri"`
		}
		_ = json.Unmarshal(binding.Credentials, &credentials) // credentials may be any JSON
		if scheme, rest, _ := strings.Cut(credentials.URI, "://"); databaseSchemes[scheme] != "" {
			return databaseSchemes[scheme] + "://" + rest
		}
	}
	return ""
}

// JSON writes a value of the protocol's for a variable, with <, > and & as they were.
func JSON(value any) string {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it was decoded from JSON, or is plain data
	return strings.TrimSuffix(text.String(), "\n")
}

// Merge joins lists of NAME=value. A name appears once, with its last value; a bare name is an empty value.
func Merge(lists ...[]string) []string {
	var env []string
	position := map[string]int{}
	for _, list := range lists {
		for _, pair := range list {
			name, _, hasValue := strings.Cut(pair, "=")
			if !hasValue {
				pair += "="
			}
			if i, seen := position[name]; seen {
				env[i] = pair
			} else {
				position[name] = len(env)
				env = append(env, pair)
			}
		}
	}
	return env
}

// LookUp gives a variable's last value in a list of NAME=value, or "".
func LookUp(env []string, name string) string {
	for _, pair := range slices.Backward(env) {
		if key, value, _ := strings.Cut(pair, "="); key == name {
			return value
		}
	}
	return ""
}
