package router

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"dea/internal/testbed"
)

func digesting(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%x", sha256.Sum256(body))
}

func putHead(length int) string {
	return fmt.Sprintf("PUT / HTTP/1.1\r\nHost: app.test\r\nContent-Length: %d\r\n\r\n", length)
}

// Bodies this large, sent this fast, are spliced. Each must end where net/http says, with the next request behind it.
func TestLargeUploadsBackToBackStayApart(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	r.register(startApp(t, digesting), "app.test")
	sizes, data := []int{1 << 20, 10, 2<<20 + 1, 1<<20 + 4095, 1<<20 + 4097, 200 << 10}, randomBytes(3<<20)
	client := r.dial()
	go func() {
		for i, size := range sizes {
			client.say(putHead(size) + string(data[i:i+size]))
		}
	}()
	for i, size := range sizes {
		digest, err := io.ReadAll(client.head().Body)
		testbed.Must(t, err)
		want(t, string(digest), fmt.Sprintf("%x", sha256.Sum256(data[i:i+size])))
	}
}

func TestALargeUploadThatStopsIsBrokenOff(t *testing.T) {
	t.Parallel()
	for status, stop := range map[int]func(*wire){
		http.StatusRequestTimeout: func(*wire) {},
		http.StatusBadRequest:     func(client *wire) { _ = client.CloseWrite() },
	} {
		r := startRig(t, func(cfg *Config) { cfg.ClientTimeout = 2 * time.Second })
		ended := make(chan error, 1)
		r.register(startApp(t, func(_ http.ResponseWriter, request *http.Request) {
			_, err := io.Copy(io.Discard, request.Body)
			ended <- err
		}), "app.test")
		client := r.dial()
		client.say(putHead(4<<20) + string(make([]byte, 2<<20)))
		stop(client)
		want(t, client.head().StatusCode, status)
		want(t, await(t, ended, "the app's read"), io.ErrUnexpectedEOF)
	}
}
