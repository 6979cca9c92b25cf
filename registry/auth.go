package registry

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"dea/internal/protocol"
	"dea/registry/internal/table"
)

// announcementWait is for an app that calls before its agent's news of it has arrived.
const announcementWait = time.Second

// gate tells who a request is from.
type gate struct {
	open          bool
	basic, bearer []byte // whole Authorization headers; nil without a password
	table         *table.Table
	announced     atomic.Pointer[chan struct{}] // closed and replaced at each news of an instance
}

func newGate(cfg Config, instances *table.Table) *gate {
	g := &gate{open: cfg.NoAuth, table: instances}
	if cfg.Password != "" {
		g.basic = []byte("Basic " + base64.StdEncoding.EncodeToString([]byte(User+":"+cfg.Password)))
		g.bearer = []byte("Bearer " + cfg.Password)
	}
	g.announced.Store(new(make(chan struct{})))
	return g
}

func (g *gate) announce() { close(*g.announced.Swap(new(make(chan struct{})))) }

// identify gives the zero Origin for a client outside the platform.
func (g *gate) identify(r *http.Request) (origin table.Origin, ok bool) {
	header := r.Header.Get("Authorization")
	if same(header, g.basic) || same(header, g.bearer) {
		return origin, true
	}
	user, password, _ := r.BasicAuth()
	id, isInstance := strings.CutPrefix(user, protocol.RegistryUserPrefix)
	if !isInstance {
		// The scheme's name may come in any letter case.
		return origin, g.open || same("Basic "+base64.StdEncoding.EncodeToString([]byte(user+":"+password)), g.basic)
	}
	endpoint := g.await(r.Context(), id)
	return table.Origin{App: endpoint.App, Instance: id}, same(protocol.PasswordDigest(password), []byte(endpoint.PasswordDigest))
}

func same(given string, secret []byte) bool {
	return len(secret) > 0 && subtle.ConstantTimeCompare([]byte(given), secret) == 1
}

func (g *gate) await(ctx context.Context, id string) protocol.Endpoint {
	var timeout <-chan time.Time
	for {
		news := *g.announced.Load()
		if endpoint, known := g.table.Endpoint(id); known {
			return endpoint
		}
		if timeout == nil {
			timeout = time.After(announcementWait)
		}
		select {
		case <-news:
		case <-timeout:
			return protocol.Endpoint{}
		case <-ctx.Done():
			return protocol.Endpoint{}
		}
	}
}
