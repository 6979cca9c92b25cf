package testbed

import (
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"dea/internal/bus"
)

// NATS starts a real server on a free loopback port and returns its URL.
func NATS(t testing.TB) string {
	t.Helper()
	natsd, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true})
	Must(t, err)
	natsd.Start()
	t.Cleanup(func() {
		natsd.Shutdown()
		natsd.WaitForShutdown()
	})
	if !natsd.ReadyForConnections(Patience) {
		t.Fatal("NATS did not start")
	}
	return natsd.ClientURL()
}

// Connect joins a NATS server for the length of the test.
func Connect(t testing.TB, url string) *bus.Bus {
	t.Helper()
	conn, err := bus.Connect([]string{url}, t.Name(), slog.Default())
	Must(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// Inbox holds the messages of one subject, in order.
type Inbox[T any] struct {
	C       chan T
	t       testing.TB
	subject string
}

// Listen collects a subject's messages from now on.
func Listen[T any](t testing.TB, conn *bus.Bus, subject string) *Inbox[T] {
	t.Helper()
	inbox := &Inbox[T]{C: make(chan T, 1<<14), t: t, subject: subject}
	_, err := bus.Subscribe(conn, subject, func(message T, _ string) { inbox.C <- message })
	Must(t, err)
	Must(t, conn.Flush())
	return inbox
}

// Next waits for the next message.
func (in *Inbox[T]) Next() T {
	in.t.Helper()
	return in.Await(func(T) bool { return true })
}

// Await discards messages until one is wanted.
func (in *Inbox[T]) Await(wanted func(T) bool) T {
	in.t.Helper()
	timeout := time.After(Patience)
	for {
		select {
		case message := <-in.C:
			if wanted(message) {
				return message
			}
		case <-timeout:
			in.t.Fatalf("no such message on %s after %s", in.subject, Patience)
		}
	}
}
