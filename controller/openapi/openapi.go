// Package openapi describes an HTTP API in OpenAPI 3.1, from the Go types that it takes and gives. It keeps no state.
package openapi

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// Endpoint is what a Document is made from.
type Endpoint struct {
	Pattern              string // as for http.ServeMux, with a method
	Summary, Description string
	Query                []Query
	Request, Response    Body
}

// Query is an optional parameter.
type Query struct{ Name, Meaning string }

// Body is absent if it has no media type, and opaque if it has no shape.
type Body struct {
	MediaType string
	Shape     reflect.Type
}

// Document is the whole description, ready to be encoded as JSON.
type Document struct {
	OpenAPI    string                          `json:"openapi"`
	Info       Info                            `json:"info"`
	Security   []map[string][]string           `json:"security"`
	Paths      map[string]map[string]Operation `json:"paths"` // by path, then by method
	Components Components                      `json:"components"`
}

// Info names the API.
type Info struct {
	Title   string `json:"title"`
	Version string `json:"version"`
}

// Components is what operations refer to.
type Components struct {
	Schemas         map[string]*jsonschema.Schema `json:"schemas"`
	SecuritySchemes map[string]securityScheme     `json:"securitySchemes"`
}

type securityScheme struct {
	Type   string `json:"type"`
	Scheme string `json:"scheme"`
}

// Operation is one method of one path.
type Operation struct {
	ID          string             `json:"operationId"`
	Summary     string             `json:"summary"`
	Description string             `json:"description"`
	Parameters  []Parameter        `json:"parameters,omitempty"`
	Request     *Message           `json:"requestBody,omitempty"`
	Responses   map[string]Message `json:"responses"` // by status
}

// Parameter is in the path or the query.
type Parameter struct {
	Name        string             `json:"name"`
	In          string             `json:"in"`
	Description string             `json:"description,omitempty"`
	Required    bool               `json:"required,omitempty"`
	Schema      *jsonschema.Schema `json:"schema"`
}

// Message is a request's or a response's body.
type Message struct {
	Description string           `json:"description,omitempty"`
	Content     map[string]Media `json:"content,omitempty"` // by media type
}

// Media has no schema if it is not JSON. That of JSON lines describes each line.
type Media struct {
	Schema *jsonschema.Schema `json:"schema,omitempty"`
}

var (
	wildcard = regexp.MustCompile(`\{(\w+)\}`)
	word     = regexp.MustCompile(`[A-Za-z0-9]+`)
)

// Describe takes every endpoint to need a bearer token, and to answer a failure with the refusal.
func Describe(info Info, endpoints []Endpoint, refusal Body) (Document, error) {
	types := newCatalog()
	document := Document{
		OpenAPI: "3.1.0", Info: info, Security: []map[string][]string{{"token": {}}}, Paths: map[string]map[string]Operation{},
		Components: Components{Schemas: types.named, SecuritySchemes: map[string]securityScheme{"token": {"http", "bearer"}}},
	}
	for _, e := range endpoints {
		method, path, _ := strings.Cut(e.Pattern, " ")
		operation := e.describe(types, refusal)
		if types.err != nil {
			return document, fmt.Errorf("describe %s: %w", e.Pattern, types.err)
		}
		if document.Paths[path] == nil {
			document.Paths[path] = map[string]Operation{}
		}
		document.Paths[path][strings.ToLower(method)] = operation
	}
	return document, nil
}

func (e Endpoint) describe(types *catalog, refusal Body) Operation {
	operation := Operation{
		ID: strings.ToLower(strings.Join(word.FindAllString(e.Pattern, -1), "_")), Summary: e.Summary, Description: e.Description,
		Responses: map[string]Message{"200": types.message("Accepted", e.Response), "default": types.message("Refused, or failed", refusal)},
	}
	for _, name := range wildcard.FindAllStringSubmatch(e.Pattern, -1) {
		operation.Parameters = append(operation.Parameters, Parameter{Name: name[1], In: "path", Required: true, Schema: text("")})
	}
	for _, query := range e.Query {
		operation.Parameters = append(operation.Parameters, Parameter{Name: query.Name, In: "query", Description: query.Meaning, Schema: text("")})
	}
	if e.Request.MediaType != "" {
		operation.Request = new(types.message("", e.Request))
	}
	return operation
}
