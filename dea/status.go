package dea

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"dea/internal/listen"
	"dea/internal/protocol"
)

// statusServer serves /varz, /healthz and /metrics.
type statusServer struct {
	*Agent
	listener       net.Listener
	user, password string
}

func newStatusServer(a *Agent) (*statusServer, error) {
	settings := a.config.Status
	listener, err := listen.TCP(a.localAddr(settings.Port), "status.port")
	return &statusServer{Agent: a, listener: listener, user: cmp.Or(settings.User, rand.Text()), password: cmp.Or(settings.Password, rand.Text())}, err
}

func (s *statusServer) port() uint16 { return s.listener.Addr().(*net.TCPAddr).AddrPort().Port() }

// component gives out only credentials that we made up, which nobody could learn otherwise.
func (s *statusServer) component() protocol.Component {
	up := int(time.Since(s.began).Seconds())
	component := protocol.Component{
		Type: "DEA", Index: s.config.Index, UUID: s.ID(), Host: s.listener.Addr().String(), Start: s.began.Format(protocol.TimeLayout),
		Uptime: fmt.Sprintf("%dd:%dh:%dm:%ds", up/86400, up/3600%24, up/60%60, up%60),
	}
	if s.config.Status.Password == "" {
		component.Credentials = []string{s.user, s.password}
	}
	return component
}

func (s *statusServer) run(ctx context.Context) error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	routes.HandleFunc("GET /varz", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(s.varz()) })
	routes.Handle("GET /metrics", s.metrics)
	server := &http.Server{ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		if subtle.ConstantTimeCompare([]byte(user+":"+password), []byte(s.user+":"+s.password)) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="dea"`)
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		routes.ServeHTTP(w, r)
	})}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve /varz: %w", err)
	}
	return nil
}
