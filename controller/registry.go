package controller

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/nats-io/nats.go"

	"dea/internal/api"
	"dea/internal/bus"
)

func (l *leader) serveRegistry(_ http.ResponseWriter, r *http.Request) (view api.RegistryView, err error) {
	query, err := json.Marshal(api.RegistryQuery{App: r.URL.Query().Get("app")})
	if err != nil {
		return view, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), findLimit)
	defer cancel()
	reply, err := l.storeConn.RequestWithContext(ctx, api.SubjectRegistryView, query)
	if errors.Is(err, nats.ErrNoResponders) {
		return view, refusef(http.StatusNotFound, "no registry uses this controller's store; one that has a store of its own shows itself at its service URL")
	} else if err != nil {
		return view, refusef(http.StatusBadGateway, "the registry does not answer: %s", err)
	}
	return bus.Decode[api.RegistryView](reply.Data)
}
