package router

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

const guid = "0a1b2c3d-0000-4000-8000-00000000abcd"

func tellHeaders(w http.ResponseWriter, request *http.Request) {
	_ = json.NewEncoder(w).Encode(request.Header)
}

func (a answer) headersSeen(t *testing.T) (seen http.Header) {
	t.Helper()
	testbed.Must(t, json.Unmarshal([]byte(a.body), &seen))
	return seen
}

var claims = []string{
	"X-Forwarded-For", "203.0.113.1", "X-Forwarded-For", "203.0.113.2", "X-Forwarded-Proto", "https",
	"X-Forwarded-Host", "claimed.test", "X-Forwarded-Client-Cert", "cert", "Forwarded", "for=203.0.113.1",
	"X-Real-Ip", "203.0.113.1", "X_Forwarded_For", "forged", "X-Vcap-Request-Id", "forged",
	"X-CF-ApplicationID", "forged", "X_CF_InstanceID", "forged", "X-CF-InstanceIndex", "forged", "User-Agent", "",
}

func TestForwardedHeaders(t *testing.T) {
	t.Parallel()
	identity := "X-Cf-Applicationid:[shop] X-Cf-Instanceid:[i0] X-Cf-Instanceindex:[0] X-Dea-Hops:[1] "
	for proxies, wanted := range map[string]string{
		"192.0.2.0/24": "map[" + identity + "X-Forwarded-For:[127.0.0.1] X-Forwarded-Host:[app.test] X-Forwarded-Proto:[http]]",
		"127.0.0.0/8": "map[Forwarded:[for=203.0.113.1] " + identity + "X-Forwarded-Client-Cert:[cert] " +
			"X-Forwarded-For:[203.0.113.1, 203.0.113.2, 127.0.0.1] X-Forwarded-Host:[claimed.test] X-Forwarded-Proto:[https] X-Real-Ip:[203.0.113.1]]",
	} {
		r := startRig(t, func(c *Config) { c.TrustedProxies = []netip.Prefix{netip.MustParsePrefix(proxies)} })
		for _, leg := range []protocol.BackendProtocol{protocol.HTTP1, protocol.HTTP2} {
			m := r.register(startApp(t, tellHeaders), "app.test", instance("shop", "i0", "0"), func(m *protocol.Registration) { m.Protocol = leg })
			before := time.Now().UnixMilli()
			a := r.get("app.test", claims...)
			seen := a.headersSeen(t)

			id, err := uuid.Parse(seen.Get(requestIDHeader))
			want(t, fmt.Sprint(id.Version(), id.Variant(), err), "VERSION_4 RFC4122 <nil>")
			want(t, a.Header.Get(requestIDHeader), id)
			if start, _ := strconv.ParseInt(seen.Get("X-Request-Start"), 10, 64); start < before || start > time.Now().UnixMilli() {
				t.Errorf("X-Request-Start is %d, and the request began at %d", start, before)
			}
			seen.Del(requestIDHeader)
			seen.Del("X-Request-Start")
			want(t, seen, wanted)
			r.send(protocol.SubjectUnregister, m)
		}
	}
}

func TestAClientCannotStripTheRoutersHeaders(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	addr := startApp(t, tellHeaders)
	r.register(addr, "app.test")
	seen := r.get("app.test", "Connection", "X-Forwarded-For, X-Vcap-Request-Id, X-CF-InstanceID").headersSeen(t)
	want(t, fmt.Sprint(seen["X-Forwarded-For"], len(seen[requestIDHeader]), seen["X-Cf-Instanceid"]), "[127.0.0.1] 1 ["+addr+"]")
}

func TestTheTargetArrivesByteForByte(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		serve(func(w http.ResponseWriter, request *http.Request) { fmt.Fprint(w, request.RequestURI) })
		for _, target := range []string{"/a%2fb/%7E/../c", "/a//b?", "/é|{}?a=1;b=%zz", "/a b"} {
			request, _ := http.NewRequest(http.MethodGet, "http://app.test", nil)
			request.URL.Opaque = target
			a, err := send(r.client, request)
			testbed.Must(t, err)
			if strings.Contains(target, " ") {
				want(t, a.StatusCode, 400)
			} else {
				want(t, a, "200 "+target)
			}
		}
		want(t, r.get("app.test//a?b"), "200 //a?b")
		want(t, r.do(http.MethodConnect, "app.test", "").StatusCode, 405)
	})
}

func (r *rig) registerInstances(uri string, count int, handler http.HandlerFunc) (all []protocol.Registration) {
	for i := range count {
		id := fmt.Sprint("i", i)
		addr := startApp(r.t, func(w http.ResponseWriter, request *http.Request) {
			handler(w, request)
			fmt.Fprint(w, id)
		})
		all = append(all, r.register(addr, uri, instance(guid, id, strconv.Itoa(i)), func(m *protocol.Registration) {
			m.Tags = map[string]string{"process_id": guid}
		}))
	}
	return all
}

func TestInstanceTargeting(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.registerInstances("app.test", 3, func(w http.ResponseWriter, request *http.Request) {
		fmt.Fprint(w, request.Header.Get("X-Cf-App-Instance"))
	})
	r.register(deadAddress(t), "app.test", instance(guid, "i3", "3"))
	for _, c := range [][3]string{
		{"X-Cf-App-Instance", guid + ":1", "200 i1"},
		{"X-Cf-App-Instance", guid + ":1", "200 i1"},
		{"X-Cf-Process-Instance", guid + ":2", "200 i2"},
		{"X-Cf-App-Instance", guid + ":3", "502 endpoint_failure (connect: connection refused)"},
		{"X-Cf-App-Instance", guid + ":4", "400 unknown_route"},
		{"X-Cf-App-Instance", "f" + guid[1:] + ":1", "400 unknown_route"},
		{"X-Cf-App-Instance", guid, "400 invalid_cf_app_instance_header"},
		{"X-Cf-Process-Instance", "web", "400 invalid_cf_process_instance_header"},
	} {
		a := r.get("app.test", c[0], c[1])
		if code := a.Header.Get("X-Cf-RouterError"); code != "" {
			a.body = code
		}
		want(t, a, c[2])
	}
}

func TestStickySessions(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	instances := r.registerInstances("app.test/Shop", 3, func(w http.ResponseWriter, request *http.Request) {
		w.Header()["Set-Cookie"] = request.Header["Please-Set"]
	})
	pinAfter := func(cookies ...string) string {
		var headers []string
		for _, cookie := range cookies {
			headers = append(headers, "Please-Set", cookie)
		}
		a := r.get("app.test/Shop", headers...)
		return strings.ReplaceAll(fmt.Sprint(a.Header["Set-Cookie"][len(cookies):]), a.body, "ID")
	}
	want(t, pinAfter("JSESSIONID=s; Max-Age=60"), "[__VCAP_ID__=ID; Path=/Shop; HttpOnly]")
	want(t, pinAfter("JSESSIONID=s; Secure; SameSite=None; Partitioned; Expires=Wed, 01 Jan 2031 00:00:00 GMT"),
		"[__VCAP_ID__=ID; Path=/Shop; Expires=Wed, 01 Jan 2031 00:00:00 GMT; HttpOnly; Secure; SameSite=None; Partitioned]")
	want(t, pinAfter("JSESSIONID=; Max-Age=0"), "[__VCAP_ID__=ID; Path=/Shop; Max-Age=0; HttpOnly]")
	want(t, pinAfter("JSESSIONID=s", "__VCAP_ID__=mine"), "[]")
	want(t, pinAfter("other=1"), "[]")

	visit := func(cookie string) (all string) {
		for range 3 {
			a := r.get("app.test/Shop", "Cookie", cookie)
			all += a.body + a.Header.Get("Set-Cookie") + " "
		}
		return all
	}
	want(t, visit("JSESSIONID=s; __VCAP_ID__=i1"), "i1 i1 i1 ")
	want(t, strings.Count(visit("__VCAP_ID__=i1"), "i1"), 1)
	r.send(protocol.SubjectUnregister, instances[1])
	if got := visit("JSESSIONID=s; __VCAP_ID__=i1"); !regexp.MustCompile(`^((i0__VCAP_ID__=i0|i2__VCAP_ID__=i2); Path=/Shop; HttpOnly ){3}$`).MatchString(got) {
		t.Errorf("after its instance had gone, the session got %q", got)
	}
}

func TestAnOpenStreamCountsForLeastConnection(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	instances := r.registerInstances("app.test", 2, func(w http.ResponseWriter, request *http.Request) {
		if request.Method == http.MethodPost {
			w.Header().Set("Instance", request.Header.Get("X-Cf-Instanceid"))
			echo(w, request)
		}
	})
	instances[0].Options.LoadBalancing = protocol.LeastConnection
	r.send(protocol.SubjectRegister, instances[0])
	_, stream := r.openStream(-1)
	for range 6 {
		testbed.Eventually(t, func() error { return differs(r.inFlight.Load(), 1) })
		if busy := stream.Header.Get("Instance"); r.get("app.test").body == busy {
			t.Errorf("a request went to %s, which is busy", busy)
		}
	}
}

func TestAReusedPortServesOnlyItsNewApp(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	addr := startApp(t, saying("new app"))
	old := r.register(addr, "old.test", instance("old", "i0", "0"))
	r.register(addr, "new.test", instance("new", "i1", "0"))
	want(t, r.get("old.test").StatusCode, 404)
	old.URIs = []string{"new.test"}
	r.send(protocol.SubjectUnregister, old)
	want(t, r.get("new.test"), "200 new app")
}

// gRPC reports an error in a head that also ends the stream. A client takes a separate end for missing trailers.
func TestATrailersOnlyResponseStaysOneFrame(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.client = r.newClient(true)
	r.register(startApp(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Length"] = nil
		w.Header().Set("Grpc-Status", "5")
	}), "app.test", overHTTP2)
	a := r.do(http.MethodPost, "app.test", "call")
	want(t, fmt.Sprint(a.Header["Grpc-Status"], a.ContentLength), "[5] 0")
}
