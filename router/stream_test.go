package router

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"dea/internal/testbed"
)

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestBodiesArriveWhole(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		serve(func(w http.ResponseWriter, request *http.Request) {
			body, _ := io.ReadAll(request.Body)
			if request.ContentLength >= 0 {
				w.Header().Set("Content-Length", strconv.Itoa(len(body)))
			}
			_, _ = w.Write(body)
		})
		for _, size := range []int{0, 1, 4096, 16 << 10, 64 << 10, 64<<10 + 1, 3 << 20} {
			data := randomBytes(size)
			for _, body := range []io.Reader{bytes.NewReader(data), io.MultiReader(bytes.NewReader(data))} {
				a, err := fetch(r.client, http.MethodPut, "http://app.test", body)
				testbed.Must(t, err)
				if sha256.Sum256([]byte(a.body)) != sha256.Sum256(data) {
					t.Errorf("%d bytes from a %T came back as %d others", size, body, len(a.body))
				}
			}
		}
	})
}

func echo(w http.ResponseWriter, request *http.Request) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex()
	if request.ContentLength > 0 {
		w.Header().Set("Content-Length", strconv.FormatInt(request.ContentLength, 10))
	}
	buffer := make([]byte, 1024)
	for {
		_ = control.Flush()
		n, err := request.Body.Read(buffer)
		_, _ = w.Write(buffer[:n])
		if err != nil {
			return
		}
	}
}

// openStream begins a POST whose body the test writes.
func (r *rig) openStream(length int64) (*io.PipeWriter, *http.Response) {
	r.t.Helper()
	source, upload := io.Pipe()
	r.t.Cleanup(func() { upload.Close() })
	request, _ := http.NewRequest(http.MethodPost, "http://app.test", source)
	request.ContentLength = length
	response, err := r.client.Do(request)
	testbed.Must(r.t, err)
	r.t.Cleanup(func() { response.Body.Close() })
	return upload, response
}

func pingPong(t *testing.T, out io.Writer, in io.Reader, text string) {
	t.Helper()
	fmt.Fprint(out, text)
	back := make([]byte, len(text))
	_, err := io.ReadFull(in, back)
	testbed.Must(t, err)
	want(t, string(back), text)
}

// Neither side goes on until the other has its last piece, so any buffering would hang.
func TestStreamsFlowBothWaysAtOnce(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		serve(echo)
		upload, response := r.openStream(-1)
		for i := range 5 {
			pingPong(t, upload, response.Body, fmt.Sprintf("data: %d\n\n", i))
		}
		upload.Close()
		rest, err := io.ReadAll(response.Body)
		want(t, fmt.Sprint(len(rest), err), "0 <nil>")
	})
}

func TestTrailersPassBothWays(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		serve(func(w http.ResponseWriter, request *http.Request) {
			_, _ = io.Copy(io.Discard, request.Body)
			w.Header().Set("Trailer", "Announced")
			fmt.Fprint(w, request.Trailer, " ", request.Header.Get("Te"))
			w.Header().Set("Announced", "1")
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
		})
		request, _ := http.NewRequest(http.MethodPost, "http://app.test", io.MultiReader(strings.NewReader("body")))
		request.Header.Set("Te", "trailers")
		request.Trailer = http.Header{"Checksum": {"abc"}, "X-Forwarded-For": {"forged"}}
		response, err := r.client.Do(request)
		testbed.Must(t, err)
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		want(t, string(body), "map[Checksum:[abc]] trailers")
		want(t, response.Trailer, "map[Announced:[1] Grpc-Status:[0]]")
	})
}

func TestACutResponseNeverLooksComplete(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		serve(func(w http.ResponseWriter, request *http.Request) {
			if length := request.FormValue("length"); length != "" {
				w.Header().Set("Content-Length", length)
			}
			fmt.Fprint(w, "the beginning")
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		})
		for _, length := range []string{"", "100", "1000000"} {
			if a, err := fetch(r.client, http.MethodGet, "http://app.test/?length="+length, nil); err == nil && a.StatusCode != http.StatusBadGateway {
				t.Errorf("length %q: %v", length, a)
			}
		}
		old := r.dial()
		old.say("GET / HTTP/1.0\r\nHost: app.test\r\n\r\n")
		if text, err := io.ReadAll(old); err == nil && !bytes.HasPrefix(text, []byte("HTTP/1.0 502")) {
			t.Errorf("an HTTP/1.0 client saw an orderly end of %q", text)
		}
	})
}

func TestACutRequestNeverLooksComplete(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		ended := make(chan error, 1)
		serve(func(w http.ResponseWriter, request *http.Request) {
			control := http.NewResponseController(w)
			_, _ = control.EnableFullDuplex(), control.Flush()
			_, err := io.Copy(io.Discard, request.Body)
			ended <- err
		})
		upload, _ := r.openStream(-1)
		fmt.Fprint(upload, "the beginning")
		upload.CloseWithError(io.ErrClosedPipe)
		if await(t, ended, "the app") == nil {
			t.Error("the app saw an orderly end")
		}
	})
}

func TestTheAppLearnsThatTheClientLeft(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		left := make(chan struct{})
		cancels := make(chan context.CancelFunc, 1)
		serve(func(w http.ResponseWriter, request *http.Request) {
			if request.URL.Path == "/begun" {
				_ = http.NewResponseController(w).Flush()
				time.Sleep(100 * time.Millisecond)
			}
			(<-cancels)()
			<-request.Context().Done()
			left <- struct{}{}
		})
		for _, path := range []string{"/", "/begun"} {
			ctx, cancel := context.WithCancel(t.Context())
			cancels <- cancel
			request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://app.test"+path, nil)
			if response, err := r.client.Do(request); err == nil {
				defer response.Body.Close()
			}
			await(t, left, "the end of the app's request")
		}
	})
}

func TestAnEarlyAnswerGetsThrough(t *testing.T) {
	t.Parallel()
	eachPairing(t, func(t *testing.T, r *rig, serve func(http.HandlerFunc)) {
		serve(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(50 * time.Millisecond)
			http.Error(w, "too large", http.StatusRequestEntityTooLarge)
		})
		_, response := r.openStream(10 << 20)
		body, err := io.ReadAll(response.Body)
		want(t, fmt.Sprint(response.StatusCode, " ", string(body), err), "413 too large\n<nil>")
	})
}

func TestAnUnreadBodyIsNotTakenForARequest(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.register(startRawApp(t, func(w *wire) {
		_, _ = http.ReadRequest(w.Reader)
		w.say("HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
		_, _ = io.Copy(io.Discard, w)
	}), "app.test")
	for host, status := range map[string]int{"app.test": 403, "unknown.test": 404} {
		client := r.dial()
		client.say("POST / HTTP/1.1\r\nHost: " + host + "\r\nContent-Length: 100000\r\n\r\nx")
		response := client.head()
		want(t, fmt.Sprint(response.StatusCode, response.Close), fmt.Sprint(status, true))
		_, _ = io.Copy(io.Discard, response.Body)
		client.say("GET / HTTP/1.1\r\nHost: app.test\r\n\r\n")
		rest, _ := io.ReadAll(client)
		want(t, string(rest), "")
	}
}

func TestExpectContinue(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.register(startRawApp(t, func(w *wire) {
		request, err := http.ReadRequest(w.Reader)
		if err != nil || request.Header.Get("Expect") == "" {
			return
		}
		switch request.URL.Path {
		case "/refuse":
			w.say("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
			return
		case "/invite":
			w.say("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n")
		}
		_, _ = io.Copy(io.Discard, request.Body)
		w.say("HTTP/1.1 201 Created\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
	}), "app.test")
	begin := func(path string) *wire {
		client := r.dial()
		client.say("PUT " + path + " HTTP/1.1\r\nHost: app.test\r\nContent-Length: 4\r\nExpect: 100-continue\r\n\r\n")
		return client
	}
	for _, path := range []string{"/invite", "/ignore"} {
		client := begin(path)
		want(t, client.head().StatusCode, 100)
		client.say("body")
		want(t, client.head().StatusCode, 201)
	}
	// On a busy machine the app may take longer than the router waits for it.
	testbed.Eventually(t, func() error {
		client := begin("/refuse")
		defer client.Close()
		return differs(client.head().StatusCode, 413)
	})
}

func TestWebSocket(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.register(startRawApp(t, func(w *wire) {
		request := w.request()
		w.say("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: " +
			request.Header.Get("Upgrade") + "," + request.Header.Get("Connection") + "\r\n\r\nfirst ")
		_, _ = io.Copy(w.TCPConn, w)
		w.say("last")
	}), "app.test")
	client := r.dial()
	client.say("GET / HTTP/1.1\r\nHost: app.test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\neager ")
	header := client.head().Header
	want(t, fmt.Sprint(header["Upgrade"], header["Connection"], header["Sec-Websocket-Accept"]), "[websocket] [Upgrade] [WebSocket,Upgrade]")
	greeting := make([]byte, len("first eager "))
	_, _ = io.ReadFull(client, greeting)
	want(t, string(greeting), "first eager ")
	pingPong(t, client.TCPConn, client, strings.Repeat("ping", 10000))
	testbed.Must(t, client.CloseWrite())
	rest, err := io.ReadAll(client)
	want(t, fmt.Sprint(string(rest), err), "last<nil>")

	want(t, r.get("app.test").StatusCode, 502)
	want(t, r.get("app.test", "Connection", "Upgrade", "Upgrade", "h2c, websocket").StatusCode, 502)
}
