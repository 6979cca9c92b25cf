package router

import (
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

func withStatus(c *Config) { c.Status, c.StatusPassword = "127.0.0.1:0", "open sesame" }

func (r *rig) askStatus(path, credentials string) answer {
	r.t.Helper()
	a, err := fetch(http.DefaultClient, http.MethodGet, "http://"+r.StatusAddr().String()+path, nil,
		"Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(credentials)), "Connection", "close")
	testbed.Must(r.t, err)
	return a
}

func TestRoutesAndMetricsNeedCredentials(t *testing.T) {
	t.Parallel()
	r, unset := startRig(t, withStatus), startRig(t, withStatus, func(c *Config) { c.StatusPassword = "" })
	for _, path := range []string{"/routes", "/metrics"} {
		for _, credentials := range []string{"", "dea:", "dea:wrong", "other:open sesame"} {
			want(t, r.askStatus(path, credentials).StatusCode, 401)
			want(t, unset.askStatus(path, credentials).StatusCode, 401)
		}
	}
	want(t, unset.askStatus("/health", ""), "200 ok")

	addr := startApp(t, saying("hello"))
	r.register(addr, "App.test/", instance("shop", "i0", "0"), func(m *protocol.Registration) { m.Tags = map[string]string{"component": "dea-0"} })
	want(t, r.askStatus("/routes", "dea:open sesame"), `200 {"app.test":[{"address":"`+addr+
		`","protocol":"http1","tls":false,"ttl":120,"tags":{"component":"dea-0"},"app":"shop","private_instance_id":"i0","private_instance_index":"0"}]}`)

	r.do(http.MethodPost, "app.test", "abc")
	r.get("app.test")
	r.get("unknown.test")
	testbed.Eventually(t, func() error {
		metrics := r.askStatus("/metrics", "dea:open sesame").body
		for _, line := range []string{
			`requests_total{code="200"} 2`, `requests_total{code="404"} 1`, `errors_total{error="unknown_route"} 1`,
			"request_duration_seconds_count 3", "received_bytes_total 3", "routes 1", "requests_in_flight 0", "nats_connected 1",
		} {
			if !strings.Contains(metrics, "\ndea_router_"+line+"\n") {
				return fmt.Errorf("no %s in\n%s", line, metrics)
			}
		}
		return nil
	})
}

func TestDrain(t *testing.T) {
	t.Parallel()
	t.Run("serves on while health fails", func(t *testing.T) {
		r := startRig(t, withStatus, func(c *Config) { c.DrainWait = time.Hour })
		r.register(startApp(t, saying("hello")), "app.test")
		want(t, r.get("app.test", "User-Agent", "HTTP-Monitor/1.1"), "200 ok")
		r.Drain()
		want(t, r.askStatus("/health", "").StatusCode, 503)
		want(t, r.get("app.test", "User-Agent", "HTTP-Monitor/1.1").StatusCode, 503)
		want(t, r.get("app.test"), "200 hello")
	})
	t.Run("waits for open requests", func(t *testing.T) {
		r := startRig(t, func(c *Config) { c.DrainWait = 0 })
		r.register(startApp(t, echo), "app.test")
		upload, response := r.openStream(-1)
		r.Drain()
		testbed.Eventually(t, func() error {
			c, err := net.Dial("tcp", r.HTTPAddr().String())
			if err == nil {
				c.Close()
			}
			return differs(err != nil, true)
		})
		pingPong(t, upload, response.Body, "still here")
		upload.Close()
		_, err := io.ReadAll(response.Body)
		testbed.Must(t, err)
		await(t, r.ended, "the router's end")
	})
	t.Run("cuts what outlasts its time", func(t *testing.T) {
		r := startRig(t, func(c *Config) { c.DrainWait, c.DrainTimeout = 0, 50*time.Millisecond })
		r.register(startApp(t, echo), "app.test")
		r.register(startRawApp(t, func(w *wire) {
			w.request()
			w.say("HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(io.Discard, w)
		}), "tunnel.test")
		tunnel := r.dial()
		tunnel.say("GET / HTTP/1.1\r\nHost: tunnel.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		want(t, tunnel.head().StatusCode, 101)
		_, response := r.openStream(-1)
		r.Drain()
		await(t, r.ended, "the router's end")
		if _, err := io.ReadAll(response.Body); err == nil {
			t.Error("a stream that was cut looks complete")
		}
	})
}

func TestAccessLog(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "access.log")
	r := startRig(t, func(c *Config) { c.AccessLog = path })
	addr := startApp(t, saying("hello"))
	r.register(addr, "app.test", instance("shop", "i0", "0"))
	awaitLine := func(line string) {
		t.Helper()
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(line), "#", `[\d.:TZ-]+`) + "\n$")
		testbed.Eventually(t, func() error {
			text, _ := os.ReadFile(path)
			if !pattern.Match(text) {
				return fmt.Errorf("got\n%swant\n%s", text, line)
			}
			return nil
		})
	}

	a := r.do(http.MethodPost, "app.test/cart?x=1&hmac=abc&X-Amz-Signature=def", "abc", "User-Agent", `say "hi"`, "Referer", "/a?access_token=ghi&b")
	awaitLine(`app.test - [#] "POST /cart?x=1&hmac=REDACTED&X-Amz-Signature=REDACTED HTTP/1.1" 200 3 5 "/a?access_token=REDACTED&b" "say \"hi\"" "#" "` + addr +
		`" x_forwarded_for:"127.0.0.1" x_forwarded_proto:"http" vcap_request_id:"` + a.Header.Get(requestIDHeader) +
		`" response_time:# gorouter_time:# app_id:"shop" app_index:"0" instance_id:"i0" x_cf_routererror:"-"`)

	testbed.Must(t, os.Rename(path, path+".1"))
	a = r.get("unknown.test", "User-Agent", "")
	awaitLine(fmt.Sprintf(`unknown.test - [#] "GET / HTTP/1.1" 404 0 %d "-" "-" "#" "-" x_forwarded_for:"127.0.0.1" x_forwarded_proto:"http" vcap_request_id:"%s"`+
		` response_time:# gorouter_time:# app_id:"-" app_index:"-" instance_id:"-" x_cf_routererror:"unknown_route"`, len(a.body), a.Header.Get(requestIDHeader)))
}
