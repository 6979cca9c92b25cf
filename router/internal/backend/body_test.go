package backend

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"dea/internal/testbed"
	"dea/router/internal/socket"
)

type clientListener struct{ net.Listener }

func (l clientListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return socket.NewClient(c.(*net.TCPConn), socket.Pauses{}), nil
}

// atEnd calls a function when net/http knows that a body has ended, and its reader does not yet.
type atEnd struct {
	io.ReadCloser
	call func()
}

func (b atEnd) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.call()
	}
	return n, err
}

func TestAFailureAsTheBodyEndsDoesNotFailTheNextRequest(t *testing.T) {
	for name, fail := range map[string]func(*Exchange){
		"the app closes": func(x *Exchange) { x.body.stop() },
		"time runs out":  func(x *Exchange) { x.dog.breakOff(ErrTimeout) },
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Context().Err() != nil {
					t.Error("a request began as if its client had left")
					return
				}
				x := Begin(w, r, "/", Limits{Silence: time.Hour, ClientStall: time.Hour})
				defer x.End()
				failed := make(chan struct{})
				r.Body = atEnd{r.Body, func() {
					go func() {
						fail(x)
						close(failed)
					}()
					<-r.Context().Done()
				}}
				_, _ = io.ReadAll(x.body)
				<-failed
				x.CloseIfUnread()
			}))
			server.Listener, server.Config.ConnContext = clientListener{server.Listener}, socket.WithClient
			server.Config.IdleTimeout = time.Hour
			server.Start()
			defer server.Close()
			for range 2 {
				response, err := server.Client().Post(server.URL, "text/plain", strings.NewReader("hi"))
				testbed.Must(t, err)
				response.Body.Close()
			}
		})
	}
}
