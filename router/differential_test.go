package router

import (
	"cmp"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"
	"testing"
)

// exchangeCase is one request and the app's response to it, as bytes. Unless why is set, the app and the client must
// see the same through the router as through httputil.ReverseProxy. If it is, they must not, and ours is in what they
// see through the router.
type exchangeCase struct {
	name, request, response string
	why, ours               string
}

const (
	plainGet = "GET / HTTP/1.1\r\nHost: app.test\r\n"
	post     = "POST / HTTP/1.1\r\nHost: app.test\r\n"
	ok       = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n"
	sizedHi  = "Content-Length: 2\r\n\r\nhi"
	inChunks = "Transfer-Encoding: chunked\r\n\r\n"
)

func target(text string) string { return "GET " + text + " HTTP/1.1\r\nHost: app.test\r\n\r\n" }

var exchangeCases = []exchangeCase{
	{name: "plain"},
	{name: "escapes", request: target("/a%2Fb/%7e/../c//d?x=%20+y&z")},
	{name: "leading slashes", request: target("//a//b?")},
	{name: "absolute target", request: "GET http://app.test/a?b HTTP/1.1\r\nHost: other.test\r\n\r\n"},
	{name: "absolute target without a path", request: target("http://app.test?b")},
	{name: "asterisk", request: "OPTIONS * HTTP/1.1\r\nHost: app.test\r\n\r\n"},
	{name: "own method", request: "PURGE / HTTP/1.1\r\nHost: app.test\r\n\r\n"},
	{name: "repeated and empty headers", request: plainGet + "A: 1\r\nA: 2\r\nEmpty:\r\nLatin: \xe9\r\n\r\n"},
	{name: "hop-by-hop request headers", request: plainGet + "Connection: keep-alive, Mine\r\nMine: 1\r\nKeep-Alive: 5\r\nProxy-Authorization: x\r\nTE: gzip, trailers\r\nUpgrade: x\r\n\r\n"},
	{name: "large cookie", request: plainGet + "Cookie: " + strings.Repeat("c", 200<<10) + "\r\n\r\n"},
	{name: "empty post", request: post + "\r\n"},
	{name: "sized post", request: post + sizedHi},
	{name: "chunked post", request: post + inChunks + "2;ext\r\nhi\r\n0\r\n\r\n"},
	{name: "length beside chunks in a request", request: post + "Content-Length: 1\r\n" + inChunks + "2\r\nhi\r\n0\r\n\r\n"},
	{name: "two request lengths", request: post + "Content-Length: 1\r\n" + sizedHi},
	{name: "unknown request coding", request: post + "Transfer-Encoding: identity\r\n\r\n"},
	{name: "unknown expectation", request: post + "Expect: more\r\n" + sizedHi},
	{name: "HTTP/1.0 client", request: "GET / HTTP/1.0\r\nHost: app.test\r\n\r\n", response: ok + inChunks + "2\r\nhi\r\n0\r\n\r\n"},
	{name: "head", request: "HEAD / HTTP/1.1\r\nHost: app.test\r\n\r\n", response: ok + "Content-Length: 99\r\n\r\n"},
	{name: "head without a length", request: "HEAD / HTTP/1.1\r\nHost: app.test\r\n\r\n", response: ok + "\r\n"},
	{name: "head with chunks", request: "HEAD / HTTP/1.1\r\nHost: app.test\r\n\r\n", response: ok + inChunks},
	{name: "no content", response: "HTTP/1.1 204 No Content\r\n\r\n"},
	{name: "not modified", response: "HTTP/1.1 304 Not Modified\r\nEtag: \"1\"\r\nContent-Length: 99\r\n\r\n"},
	{name: "own status", response: "HTTP/1.1 799\r\nContent-Length: 0\r\n\r\n"},
	{name: "until close", response: ok + "\r\nhi"},
	{name: "HTTP/1.0 app", response: "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nhi"},
	{name: "early hints", response: "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + ok + sizedHi},
	{name: "cookies", response: ok + "Set-Cookie: a=1\r\nset-cookie: a=2; Path=/x\r\nSet-Cookie: odd\r\n" + sizedHi},
	{name: "hop-by-hop response headers", response: ok + "Connection: Mine\r\nMine: 1\r\nKeep-Alive: timeout=5\r\nProxy-Authenticate: x\r\nUpgrade: h2\r\n" + sizedHi},
	{name: "folded line", response: ok + "A: 1\r\n 2\r\n" + sizedHi},
	{name: "bare line feeds", response: "HTTP/1.1 200 OK\nContent-Type: text/plain\nContent-Length: 2\n\nhi"},
	{name: "large response head", response: ok + "Big: " + strings.Repeat("b", 200<<10) + "\r\n" + sizedHi},
	{name: "compressed", response: ok + "Content-Encoding: gzip\r\n" + sizedHi},
	{name: "compressed twice", response: ok + "Content-Encoding: gzip\r\ncontent-encoding: br\r\n" + sizedHi},
	{name: "two types and servers", response: ok + "Content-Type: text/html\r\nServer: a\r\nServer: b\r\n" + sizedHi},
	{name: "unequal lengths", response: ok + "Content-Length: 1\r\n" + sizedHi},
	{name: "signed length", response: ok + "Content-Length: +2\r\n\r\nhi"},
	{name: "length beside chunks", response: ok + "Content-Length: 1\r\n" + inChunks + "2\r\nhi\r\n0\r\n\r\n"},
	{name: "two codings", response: ok + "Transfer-Encoding: chunked\r\n" + inChunks + "0\r\n\r\n"},
	{name: "trailers", response: ok + "Trailer: A\r\n" + inChunks + "2\r\nhi\r\n0\r\nA: 1\r\nB: 2\r\n\r\n"},
	{name: "unannounced trailers", response: ok + inChunks + "2\r\nhi\r\n0\r\nB: 2\r\n\r\n"},
	{name: "cut chunks", response: ok + inChunks + "2\r\nhi\r\n"},
	{name: "cut before the last line", response: ok + inChunks + "2\r\nhi\r\n0\r\n"},
	{name: "bad chunk", response: ok + inChunks + "2\r\nhi\r\nzz\r\n"},
	{name: "cut length", response: ok + "Content-Length: 9\r\n\r\nhi"},
	{name: "cut head", response: ok},
	{name: "not HTTP", response: "SSH-2.0-OpenSSH\r\n\r\n"},
	{name: "control byte", response: ok + "A: \x00\r\n" + sizedHi},
	{name: "switch unasked", response: "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"},

	{
		name: "unescaped bytes", request: target("/caf\xc3\xa9/{a}|b"),
		why: "the target reaches the app byte for byte; ReverseProxy escapes it", ours: "GET /caf\xc3\xa9/{a}|b ",
	},
	{
		name: "semicolons in the query", request: target("/?a=1;b=%zz"),
		why: "ReverseProxy drops the parameters that Go would not parse", ours: "GET /?a=1;b=%zz ",
	},
	{
		name: "request trailers", request: post + "Trailer: A\r\n" + inChunks + "2\r\nhi\r\n0\r\nA: 1\r\n\r\n",
		why: "ReverseProxy loses their values", ours: `"hi" map[A:[1]]`,
	},
	{
		name: "malformed request chunk", request: post + inChunks + "zz\r\n",
		why: "the fault is the client's; ReverseProxy says 502", ours: "client: 400",
	},
	{
		name: "no type", response: "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>",
		why: "behind ReverseProxy net/http guesses text/html", ours: `client: 200 map[] "<html>"`,
	},
	{
		name: "header named beside close", response: ok + "Connection: close, Mine\r\nMine: 1\r\n" + sizedHi,
		why: "Go's transport drops Connection before ReverseProxy reads it", ours: "client: 200 map[Content-Type:[text/plain]]",
	},
	{
		name: "equal lengths", response: ok + "Content-Length: 2\r\n" + sizedHi,
		why: "RFC 9110 allows either; fasthttp refuses them, as nginx does", ours: "client: 502",
	},
	{
		name: "forbidden trailer announced", response: ok + "Trailer: Set-Cookie\r\n" + inChunks + "0\r\n\r\n",
		why: "fasthttp refuses any field that may not trail; Go's transport only those that frame", ours: "client: 502",
	},
	{
		name: "space before a colon", response: ok + "A : 1\r\n" + sizedHi,
		why: "RFC 9112 has a proxy remove the space; ReverseProxy loses the field", ours: "A:[1]",
	},
	{
		name: "status 000", response: "HTTP/1.1 000 None\r\n" + sizedHi,
		why: "ReverseProxy panics", ours: "client: 502",
	},
	{
		name: "response head over 1 MB", response: ok + "Big: " + strings.Repeat("b", 1<<20) + "\r\n" + sizedHi,
		why: "ReverseProxy allows 10 MB", ours: "client: 502",
	},
}

func TestAgainstReverseProxy(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	transport := &http.Transport{DisableCompression: true, DisableKeepAlives: true}
	for _, c := range exchangeCases {
		t.Run(c.name, func(t *testing.T) {
			ours := c.run(t, func(app string) string {
				m := r.register(app, "app.test")
				t.Cleanup(func() { r.table.Unregister(&m) })
				return r.HTTPAddr().String()
			})
			theirs := c.run(t, func(app string) string {
				quiet := log.New(io.Discard, "", 0)
				return startServer(t, &httputil.ReverseProxy{
					Rewrite:   func(p *httputil.ProxyRequest) { p.Out.URL.Scheme, p.Out.URL.Host = "http", app },
					Transport: transport, ErrorLog: quiet,
				}, func(s *http.Server) { s.ErrorLog = quiet }).Listener.Addr().String()
			})
			if (ours == theirs) != (c.why == "") || !strings.Contains(ours, c.ours) {
				t.Errorf("expected difference: %q\nours:   %.500s\ntheirs: %.500s", c.why, ours, theirs)
			}
		})
	}
}

// run describes what the app and the client saw, without what the router adds.
func (c *exchangeCase) run(t *testing.T, proxyTo func(app string) string) string {
	var saw lockedBuffer
	client := dialWire(t, proxyTo(startRawApp(t, func(w *wire) {
		request, err := http.ReadRequest(w.Reader)
		if err != nil {
			return
		}
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return
		}
		for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Request-Start", requestIDHeader, hopsHeader, "X-Cf-Instanceid", "Connection"} {
			request.Header.Del(name)
		}
		if saw.String() == "" {
			fmt.Fprintf(&saw, "app: %s %s %s %v %q %v\n", request.Method, request.RequestURI, request.Host, request.Header, body, request.Trailer)
		}
		w.say(cmp.Or(c.response, ok+sizedHi))
	})))
	defer client.Close()
	request := cmp.Or(c.request, plainGet+"\r\n")
	client.say(request)
	method, _, _ := strings.Cut(request, " ")
	for interim := ""; ; {
		response, err := http.ReadResponse(client.Reader, &http.Request{Method: method})
		if err != nil {
			return saw.String() + "client: broken"
		}
		if response.StatusCode < http.StatusOK {
			interim += fmt.Sprint(response.StatusCode, response.Header)
			continue
		}
		body, err := io.ReadAll(response.Body)
		switch {
		case err != nil:
			return saw.String() + "client: broken"
		case response.StatusCode == http.StatusBadGateway:
			return saw.String() + "client: 502"
		}
		// Either may frame a body as it likes.
		if method != http.MethodHead {
			response.Header.Del("Content-Length")
		}
		response.Header.Del("Date")
		response.Header.Del(requestIDHeader)
		return fmt.Sprintf("%sclient: %s%d %v %q %v", &saw, interim, response.StatusCode, response.Header, body, response.Trailer)
	}
}
