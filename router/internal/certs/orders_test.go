package certs

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFailingOrderHoldsFewHandshakesAndIsNotRepeatedSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var placed atomic.Int32
		s := newOrders(func(context.Context, string) error {
			placed.Add(1)
			time.Sleep(time.Minute)
			return errRefused
		}, slog.New(slog.DiscardHandler))
		defer s.stop()
		handshake := func(after, wait time.Duration, orders int32) {
			t.Helper()
			time.Sleep(after)
			began := time.Now()
			if err := s.await(t.Context(), "a.test"); err == nil || time.Since(began) != wait || placed.Load() != orders {
				t.Errorf("%v after %s and %d orders, want a failure after %s and %d", err, time.Since(began), placed.Load(), wait, orders)
			}
		}
		handshake(0, handshakeWait, 1)
		handshake(0, 0, 1)
		handshake(refusalPause, 0, 1)
		handshake(time.Minute, handshakeWait, 2)
	})
}
