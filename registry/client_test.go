package registry_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dea/internal/testbed"
	"dea/registry/client"
	"dea/registry/eureka"
)

func runClient(t *testing.T, cfg client.Config) (*client.Client, func() error) {
	cfg.FetchInterval, cfg.Log = 20*time.Millisecond, testbed.Logger(t)
	c, err := client.New(cfg)
	testbed.Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- c.Run(ctx) }()
	stop := sync.OnceValue(func() error { cancel(); return <-done })
	t.Cleanup(func() { testbed.Must(t, stop()) })
	return c, stop
}

func comesToSee(t *testing.T, c *client.Client, want string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		var ids []string
		for _, in := range c.Up("cart") {
			ids = append(ids, in.ID)
		}
		if got := strings.Join(ids, " "); got != want {
			return fmt.Errorf("the copy has %q, want %q", got, want)
		}
		return nil
	})
}

func TestClientKeepsItsRegistrationAndItsCopy(t *testing.T) {
	t.Parallel()
	store := startStore(t)
	a, b := start(t, store), start(t, store)
	c, stop := runClient(t, client.Config{URLs: []string{a.url, b.url + "/"}, Instance: &eureka.Instance{
		App: "cart", ID: "me", HostName: "h", Lease: eureka.Lease{RenewalSeconds: 1, DurationSeconds: 90},
	}})
	comesToSee(t, c, "me")
	a.want(200, "DELETE", "/apps/cart/me", "")
	a.comesToList("/apps", "CART/me=UP")
	for _, status := range []eureka.Status{eureka.OutOfService, eureka.Up, eureka.Down} {
		c.SetStatus(status)
		b.comesToList("/apps", "CART/me="+string(status))
	}
	a.stop()
	c.SetStatus(eureka.Up)
	b.register("cart", "other", "")
	comesToSee(t, c, "me other")
	testbed.Must(t, stop())
	b.lists("/apps", "CART/other=UP")
}

func TestClientFetchesAllOnlyWhenTheHashDiffers(t *testing.T) {
	t.Parallel()
	var fulls, deltas atomic.Int32
	var hash atomic.Value
	hash.Store("UP_1_")
	fake := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/apps/delta" {
			deltas.Add(1)
			fmt.Fprintf(w, `{"applications":{"apps__hashcode":%q,"application":[]}}`, hash.Load())
			return
		}
		hash.Store("UP_1_")
		fmt.Fprintf(w, `{"applications":{"application":{"name":"CART","instance":{"app":"CART","instanceId":"full-%d"}}}}`, fulls.Add(1))
	}))
	t.Cleanup(fake.Close)
	c, _ := runClient(t, client.Config{URLs: []string{fake.URL}})
	testbed.Eventually(t, func() error {
		if deltas.Load() < 3 {
			return fmt.Errorf("only %d deltas", deltas.Load())
		}
		return nil
	})
	comesToSee(t, c, "full-1")
	hash.Store("UP_2_")
	comesToSee(t, c, "full-2")
}
