package router

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"dea/internal/testbed"
)

// hostileApp answers /hostile with given bytes, and any other request with its path.
type hostileApp struct {
	response atomic.Pointer[[]byte]
}

func (a *hostileApp) serve(w *wire) {
	for request := w.request(); request != nil; request = w.request() {
		if path := request.URL.Path; path != "/hostile" {
			w.say(fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(path), path))
			continue
		}
		response := *a.response.Load()
		w.say(string(response))
		// The connection stays open for reuse whenever a whole response was sent. Otherwise the router may rightly wait.
		if _, complete := readResponse(bufio.NewReader(bytes.NewReader(response)), request.Method); !complete {
			return
		}
	}
}

// readResponse is Go's reading of a response, which is complete only if it ends before its connection does.
func readResponse(reader *bufio.Reader, method string) (body []byte, complete bool) {
	for {
		response, err := http.ReadResponse(reader, &http.Request{Method: method})
		if err != nil {
			return nil, false
		}
		if response.StatusCode >= http.StatusOK {
			body, err := io.ReadAll(response.Body)
			return body, err == nil && !response.Close
		}
	}
}

// Whatever an app sends, the router answers or hangs up, does not panic, relays the body that Go would read, and gives
// the next client its own response.
func FuzzHostileResponse(f *testing.F) {
	const stray = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray"
	for _, c := range exchangeCases {
		if c.response != "" && len(c.response) < 1000 {
			f.Add([]byte(c.response), strings.HasPrefix(c.request, "HEAD"))
			f.Add([]byte(c.response+stray), false)
		}
	}
	f.Add([]byte(ok+fmt.Sprintf("Content-Length: %d\r\n\r\n", len(stray))+stray), true)
	f.Add([]byte(strings.Repeat("HTTP/1.1 100 Continue\r\n\r\n", 40)), false)
	f.Add([]byte(ok+"Content-Length: 9223372036854775807\r\n\r\n"), false)
	f.Add([]byte(ok+inChunks+"ffffffffffffffff\r\n"), false)
	f.Add([]byte("\r\n"+stray), false)

	r, app := startRig(f), new(hostileApp)
	r.register(startRawApp(f, app.serve), "app.test")
	f.Fuzz(func(t *testing.T, response []byte, head bool) {
		response = response[:min(len(response), 8<<10)] // so that it arrives in one piece, before the next request
		app.response.Store(&response)
		method := map[bool]string{false: http.MethodGet, true: http.MethodHead}[head]
		client := dialWire(t, r.HTTPAddr().String())
		defer client.Close()
		_ = client.SetLinger(0) // or a long run would use up the ports
		client.say(method + " /hostile HTTP/1.1\r\nHost: app.test\r\n\r\n" + "GET /end HTTP/1.1\r\nHost: none.test\r\nUser-Agent: HTTP-Monitor/1.1\r\nConnection: close\r\n\r\n")
		relayed, err := io.ReadAll(client)
		if err != nil && !strings.Contains(err.Error(), "reset") {
			t.Fatalf("the router hung: %v", err)
		}
		got, gotAll := readResponse(bufio.NewReader(bytes.NewReader(relayed)), method)
		sent, sentAll := readResponse(bufio.NewReader(bytes.NewReader(response)), method)
		if gotAll && sentAll && !bytes.Contains(relayed, []byte("X-Cf-Routererror")) && !bytes.Equal(got, sent) {
			t.Errorf("the app sent the body %q, and the client got %q", sent, got)
		}

		next, err := fetch(r.client, http.MethodGet, "http://app.test/next", nil)
		testbed.Must(t, err)
		want(t, next, "200 /next")
		want(t, strings.Contains(r.logs.String(), "panic"), false)
	})
}

// The bytes that an app must not send may come late, after the connection has looked idle.
func TestLateBytesReachNoOtherClient(t *testing.T) {
	t.Parallel()
	const stray = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nstray"
	announced := fmt.Sprintf("Content-Length: %d\r\n\r\n", len(stray))
	for _, c := range []struct{ method, body, response string }{
		{method: "HEAD", response: ok + announced},
		{method: "GET", response: "HTTP/1.1 204 No Content\r\n" + announced},
		{method: "GET", response: "HTTP/1.1 304 Not Modified\r\n" + announced},
		{method: "GET", body: "a body that the app takes for a request", response: ok + sizedHi},
	} {
		r := startRig(t)
		r.register(startRawApp(t, func(w *wire) {
			if request := w.request(); request != nil && request.URL.Path == "/first" {
				w.say(c.response)
				w.request()
				w.say(stray)
				return
			}
			w.say(ok + sizedHi)
		}), "app.test")
		r.do(c.method, "app.test/first", c.body)
		want(t, r.get("app.test/second"), "200 hi")
	}
}
