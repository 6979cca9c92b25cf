package controller

import (
	"encoding/json"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"dea/controller/openapi"
	"dea/internal/testbed"
)

// conforms checks a JSON value against one of a document's schemas.
func conforms(t *testing.T, document openapi.Document, schema *jsonschema.Schema, value any) error {
	whole := must(json.Marshal(&jsonschema.Schema{AllOf: []*jsonschema.Schema{schema}, Defs: document.Components.Schemas}))(t)
	var root jsonschema.Schema
	testbed.Must(t, json.Unmarshal([]byte(strings.ReplaceAll(string(whole), "#/components/schemas/", "#/$defs/")), &root))
	return must(root.Resolve(nil))(t).Validate(value)
}

func TestAnswersAreAsTheServedDocumentSays(t *testing.T) {
	p := newPlatform(t)
	shop := p.push("shop", procfile("web: serve")).app
	p.push("gone", procfile("web: serve"))
	p.newSecret("spare")
	_, served := p.ask("GET /v1/openapi.json", "Bearer "+testToken)
	var document openapi.Document
	testbed.Must(t, json.Unmarshal([]byte(served), &document))
	if conforms(t, document, document.Components.Schemas["Event"], map[string]any{"time": "", "type": 1.0, "message": ""}) == nil {
		t.Fatal("a wrong event conforms")
	}

	bodies := map[string]string{
		"POST /v1/tokens": `{"name": "new", "apps": ["shop"]}`, "POST /v1/routes": `{"route": "new", "app": "shop"}`,
		"PATCH /v1/apps/{app}/env": `{"set": {"A": "b"}}`, "POST /v1/apps/{app}/missing": `{"hashes": ["` + digestOf("") + `"]}`,
	}
	names := strings.NewReplacer("DELETE /v1/apps/{app}$", "DELETE /v1/apps/gone", "{app}", "shop", "{to}", "shop",
		"{instance}", shop.Instances[0].ID, "{node}", "n1", "{name}", "spare", "$", "")
	// Those that read go first, while the instance is there.
	endpoints := apiEndpoints()
	reads := func(e endpoint) bool { return strings.HasPrefix(e.pattern, "GET ") }
	endpoints = append(slices.DeleteFunc(slices.Clone(endpoints), func(e endpoint) bool { return !reads(e) }), slices.DeleteFunc(endpoints, reads)...)
	accepted := 0
	for _, e := range endpoints {
		method, path, _ := strings.Cut(e.pattern, " ")
		operation, described := document.Paths[path][strings.ToLower(method)]
		if !described || operation.Summary == "" {
			t.Fatalf("%s is not described", e.pattern)
		}
		if body := bodies[e.pattern]; body != "" {
			var sent any
			testbed.Must(t, json.Unmarshal([]byte(body), &sent))
			testbed.Must(t, conforms(t, document, operation.Request.Content[jsonType].Schema, sent))
		}
		_, path, _ = strings.Cut(requestFor(names.Replace(e.pattern+"$"), "unknown"), " ")
		request := must(http.NewRequestWithContext(t.Context(), method, p.controller.URL()+path, strings.NewReader(bodies[e.pattern])))(t)
		request.Header.Set("Authorization", "Bearer "+testToken)
		response := must(p.HTTP.Do(request))(t)
		if response.StatusCode == http.StatusOK {
			accepted++
		}
		checkAnswer(t, document, operation, response)
		response.Body.Close()
	}
	if accepted < len(endpoints)/2 {
		t.Errorf("only %d of %d requests were accepted, so mostly refusals were checked", accepted, len(endpoints))
	}
}

func checkAnswer(t *testing.T, document openapi.Document, operation openapi.Operation, response *http.Response) {
	message, listed := operation.Responses[strconv.Itoa(response.StatusCode)]
	if !listed {
		message = operation.Responses["default"]
	}
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	media, listed := message.Content[mediaType]
	if !listed {
		t.Errorf("%s answers %d with %q, which is not described", operation.ID, response.StatusCode, mediaType)
	}
	for values := json.NewDecoder(response.Body); media.Schema != nil && values.More(); {
		var value any
		testbed.Must(t, values.Decode(&value))
		if err := conforms(t, document, media.Schema, value); err != nil {
			t.Errorf("%s answers %v: %v", operation.ID, value, err)
			return
		}
		if response.Request.Method == http.MethodGet {
			return // a watch never ends
		}
	}
}

func TestEveryQueryParameterIsDescribed(t *testing.T) {
	t.Parallel()
	described := map[string]bool{}
	for _, e := range apiEndpoints() {
		for _, parameter := range e.action.parameters {
			described[parameter.Name] = true
		}
	}
	reading, found := regexp.MustCompile(`(?:Query\(\)|query)\.(?:Get|Has)\("(\w+)"\)`), 0
	for _, name := range must(filepath.Glob("*.go"))(t) {
		if strings.HasSuffix(name, "_test.go") || name == "transfers.go" { // blob URLs are no part of the API
			continue
		}
		for _, match := range reading.FindAllStringSubmatch(string(must(os.ReadFile(name))(t)), -1) {
			if found++; !described[match[1]] {
				t.Errorf("%s reads the parameter %s; add .query(%[2]q, ...) to its row in server.go", name, match[1])
			}
		}
	}
	if found == 0 {
		t.Error("no parameter was found in the source")
	}
}
