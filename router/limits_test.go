package router

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"dea/internal/testbed"
)

func hang(_ http.ResponseWriter, request *http.Request) {
	_, _ = io.Copy(io.Discard, request.Body)
	<-request.Context().Done()
}

func TestASilentAppIs504(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		serve(func(w http.ResponseWriter, request *http.Request) {
			if request.URL.Path == "/begun" {
				_ = http.NewResponseController(w).Flush()
			}
			hang(w, request)
		})
		for _, body := range []string{"", "x"} {
			a := r.do(http.MethodGet, "app.test", body)
			want(t, fmt.Sprint(a.StatusCode, " ", a.Header.Get("X-Cf-RouterError")), "504 endpoint_failure (nothing moved for too long)")
		}
		if a, err := fetch(r.client, http.MethodGet, "http://app.test/begun", nil); err == nil && a.StatusCode != http.StatusGatewayTimeout {
			t.Errorf("a response that stood still looks complete: %v", a)
		}
	}, func(c *Config) { c.Timeout = 100 * time.Millisecond })
}

func TestStreamsOutliveTheTimeoutsWhileTheyMove(t *testing.T) {
	t.Parallel()
	const limit, pieces, piece = 500 * time.Millisecond, 30, 1000
	trickle := func(out io.Writer, flush func() error) {
		for range pieces {
			_, _ = out.Write(make([]byte, piece))
			_ = flush()
			time.Sleep(2 * limit / pieces)
		}
	}
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		serve(func(w http.ResponseWriter, request *http.Request) {
			n, _ := io.Copy(io.Discard, request.Body)
			w.Header().Set("Content-Length", strconv.FormatInt(n, 10))
			trickle(w, http.NewResponseController(w).Flush)
		})
		// A busy machine may really stop the stream for that long, but a limit on the whole would fail every time.
		testbed.Eventually(t, func() error {
			source, upload := io.Pipe()
			go func() { trickle(upload, func() error { return nil }); upload.Close() }()
			request, _ := http.NewRequest(http.MethodPost, "http://app.test", source)
			request.ContentLength = pieces * piece
			a, err := send(r.client, request)
			return differs(fmt.Sprint(len(a.body), err), fmt.Sprint(pieces*piece, nil))
		})
	}, func(c *Config) { c.Timeout, c.ClientTimeout = limit, limit })
}

func TestAStalledUploadIsEnded(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		serve(hang)
		for _, length := range []int64{10, 1 << 20} {
			_, response := r.openStream(length)
			want(t, response.StatusCode, 408)
		}
	}, func(c *Config) { c.ClientTimeout = time.Second })
}

func TestAClientThatDoesNotReadIsDropped(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		released := make(chan struct{})
		serve(func(w http.ResponseWriter, _ *http.Request) {
			defer close(released)
			w.Header().Set("Content-Length", strconv.Itoa(1<<40))
			for err, block := error(nil), make([]byte, 64<<10); err == nil; {
				_, err = w.Write(block)
			}
		})
		r.client.Timeout = 0
		response, err := r.client.Get("http://app.test")
		testbed.Must(t, err)
		defer response.Body.Close()
		await(t, released, "the end of the app's response")
	}, func(c *Config) { c.ClientTimeout = time.Second })
}

func TestSlowAndIdleConnectionsAreClosed(t *testing.T) {
	t.Parallel()
	for text, adjust := range map[string]func(*Config){
		"GET / HTTP/1.1\r\nHost: a":                func(c *Config) { c.HeaderTimeout = time.Second },
		"GET / HTTP/1.1\r\nHost: app.test\r\n\r\n": func(c *Config) { c.IdleTimeout = 100 * time.Millisecond },
	} {
		client := startRig(t, adjust).dial()
		client.say(text)
		if _, err := io.ReadAll(client); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("after %q: %v", text, err)
		}
	}
}

func TestAHugeHeadIs431(t *testing.T) {
	t.Parallel()
	client := startRig(t).dial()
	go client.say(plainGet + "Big: " + strings.Repeat("x", 1<<20+8<<10) + "\r\n\r\n")
	want(t, client.head().StatusCode, 431)
}

func TestAChunkedUploadMayRestOnlyOnceItIsAnswered(t *testing.T) {
	t.Parallel()
	r := startRig(t, func(c *Config) { c.ClientTimeout = time.Second })
	r.register(startApp(t, hang), "silent.test")
	client := r.dial()
	client.say("POST / HTTP/1.1\r\nHost: silent.test\r\n" + inChunks + "1\r\nx\r\n")

	r.register(startApp(t, echo), "app.test")
	upload, response := r.openStream(-1)
	time.Sleep(1500 * time.Millisecond)
	pingPong(t, upload, response.Body, "still here")
	want(t, client.head().StatusCode, 408)
}

func TestAnHTTP2ClientWithNoWindowIsDropped(t *testing.T) {
	t.Parallel()
	r := startRig(t, func(c *Config) { c.ClientTimeout = time.Second })
	r.register(startApp(t, saying("short")), "app.test")
	client := r.dial()
	client.say(http2.ClientPreface)
	framer := http2.NewFramer(client.TCPConn, client)
	testbed.Must(t, framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize}))
	for i, host := range []string{"app.test", "unknown.test"} {
		var block bytes.Buffer
		encoder := hpack.NewEncoder(&block)
		for name, value := range map[string]string{":method": "GET", ":scheme": "http", ":path": "/", ":authority": host} {
			testbed.Must(t, encoder.WriteField(hpack.HeaderField{Name: name, Value: value}))
		}
		testbed.Must(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: uint32(2*i + 1), BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
	}
	for resets := 0; resets < 2; {
		frame, err := framer.ReadFrame()
		testbed.Must(t, err)
		if frame.Header().Type == http2.FrameRSTStream {
			resets++
		}
	}
}

func TestARouteToTheRouterItselfIs508(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.register(r.HTTPAddr().String(), "loop.test")
	for _, claimed := range []string{"0", "-1000", "many"} {
		a := r.get("loop.test", hopsHeader, claimed)
		want(t, fmt.Sprint(a.StatusCode, " ", a.Header.Get("X-Cf-RouterError")), "508 loop_detected")
	}
}
