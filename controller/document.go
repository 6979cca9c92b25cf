package controller

import (
	"net/http"
	"reflect"

	"dea/controller/openapi"
	"dea/internal/api"
	"dea/internal/version"
)

var scopeDescriptions = map[scope]string{
	operatorOnly: "Needs an operator's token.",
	ownApp:       "Needs an operator's token, or one for this app.",
	anyToken:     "Takes any token. One that is limited to some apps sees and changes only those.",
}

func describeAPI() (openapi.Document, error) {
	var endpoints []openapi.Endpoint
	for _, e := range apiEndpoints() {
		endpoints = append(endpoints, openapi.Endpoint{
			Pattern: e.pattern, Summary: e.summary, Description: scopeDescriptions[e.scope],
			Query: e.action.parameters, Request: e.action.request, Response: e.action.response,
		})
	}
	return openapi.Describe(openapi.Info{Title: "dea", Version: version.Current}, endpoints, shaped(jsonType, reflect.TypeFor[api.Error]()))
}

func (l *leader) serveDocument(w http.ResponseWriter, _ *http.Request) error {
	document, err := describeAPI()
	if err == nil {
		writeJSON(w, http.StatusOK, document)
	}
	return err
}
