package registry_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/testbed"
	"dea/registry"
)

func (s *server) comesToAnswer(path, part string) {
	s.t.Helper()
	testbed.Eventually(s.t, func() error {
		if status, answer := s.do("GET", path, ""); status != 200 || !strings.Contains(answer, part) {
			return fmt.Errorf("%s answers %d %.300q, want %q", path, status, answer, part)
		}
		return nil
	})
}

func TestRegisterRenewAndReadOnThreeServers(t *testing.T) {
	t.Parallel()
	store := startStore(t)
	a, b, c := start(t, store), start(t, store), start(t, store)
	js, err := jetstream.New(testbed.Connect(t, store).Conn)
	testbed.Must(t, err)
	written := func() uint64 {
		stream, err := js.Stream(t.Context(), "REGISTRY")
		testbed.Must(t, err)
		return stream.CachedInfo().State.LastSeq
	}
	const short = `"leaseInfo":{"durationInSecs":4},`
	a.register("cart", "live", short)
	a.register("cart", "dead", short)
	testbed.Eventually(t, func() error {
		b.want(200, "PUT", "/apps/cart/live", "")
		if got := a.listed("/apps") + " " + c.listed("/apps"); got != "CART/live=UP CART/live=UP" {
			return fmt.Errorf("listed: %s", got)
		}
		return nil
	})
	if got := written(); got > 3 {
		t.Errorf("two registrations and an eviction took %d writes", got)
	}
}

func TestCutOffServersAnswerAndConverge(t *testing.T) {
	t.Parallel()
	store := startStore(t)
	cable, through := newCable(t, store)
	a, b := start(t, store), start(t, through)
	for _, id := range []string{"cancelled", "fought", "lonely"} {
		a.register("cart", id, "")
	}
	a.register("cart", "lonely", `"leaseInfo":{"durationInSecs":3},"status":"STARTING",`)
	b.comesToList("/apps", "CART/cancelled=UP CART/fought=UP CART/lonely=STARTING")

	cable.cut(true)
	b.comesToAnswer("/status", `"cutOff":true`)
	b.want(200, "PUT", "/apps/cart/fought/status?value=DOWN", "")
	b.want(200, "DELETE", "/apps/cart/cancelled", "")
	b.register("cart", "on-b", "")
	a.want(200, "PUT", "/apps/cart/fought/status?value=OUT_OF_SERVICE", "")
	a.register("cart", "on-a", "")
	renewUntil := func(s *server, want string) {
		t.Helper()
		testbed.Eventually(t, func() error {
			b.want(200, "PUT", "/apps/cart/lonely", "")
			if got := s.listed("/apps"); got != want {
				return fmt.Errorf("listed %q, want %q", got, want)
			}
			return nil
		})
	}
	renewUntil(a, "CART/cancelled=UP CART/fought=OUT_OF_SERVICE CART/on-a=UP")
	b.lists("/apps", "CART/fought=DOWN CART/lonely=STARTING CART/on-b=UP")

	cable.cut(false)
	const agreed = "CART/fought=OUT_OF_SERVICE CART/lonely=STARTING CART/on-a=UP CART/on-b=UP"
	renewUntil(a, agreed)
	renewUntil(b, agreed)
	renewUntil(start(t, store), agreed)
}

func TestRestartNeverServesAnEmptyList(t *testing.T) {
	t.Parallel()
	store := startStore(t)
	first := start(t, store)
	first.register("cart", "a", "")
	first.register("cart", "b", "")
	first.want(200, "PUT", "/apps/cart/a/status?value=DOWN", "")
	first.want(200, "DELETE", "/apps/cart/b", "")
	first.stop()

	cable, through := newCable(t, store)
	conn := testbed.Connect(t, through)
	cable.cut(true)
	second := launch(t, registry.Config{Store: conn})
	second.register("cart", "c", "")
	for _, path := range []string{"/apps", "/apps/delta", "/apps/cart", "/vips/cart"} {
		second.want(403, "GET", path, "")
	}
	cable.cut(false)
	select {
	case <-second.ready:
	case <-time.After(testbed.Patience):
		t.Fatal("the registry never became ready")
	}
	second.lists("/apps", "CART/a=DOWN CART/c=UP")
}
