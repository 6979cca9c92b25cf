package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"

	"dea/internal/natsd"
	"dea/internal/testbed"
)

// startReplicas gives a cluster's servers by their names.
func startReplicas(t *testing.T) map[string]*natsd.Server {
	var probes []net.Listener
	var all []netip.AddrPort
	for range 3 {
		probe, err := net.Listen("tcp4", "127.0.0.1:0")
		testbed.Must(t, err)
		probes, all = append(probes, probe), append(all, netip.MustParseAddrPort(probe.Addr().String()))
	}
	servers := map[string]*natsd.Server{}
	for i, probe := range probes {
		probe.Close()
		routes := &natsd.Routes{Name: fmt.Sprint("server-", i), Listen: all[i], All: all}
		server, err := natsd.Start(natsd.Config{Addr: "127.0.0.1:0", Dir: t.TempDir(), BusPassword: "bus-secret", StorePassword: "store-secret", Routes: routes}, testbed.Logger(t))
		testbed.Must(t, err)
		t.Cleanup(server.Close)
		servers[routes.Name] = server
	}
	return servers
}

// onRead is an empty reader that acts when its turn comes.
type onRead func()

func (act onRead) Read([]byte) (int, error) {
	act()
	return 0, io.EOF
}

func TestABlobOutlastsTheLossOfItsStreamsLeader(t *testing.T) {
	t.Parallel()
	servers := startReplicas(t)
	open := func(name string) *Store {
		s, err := Open(t.Context(), testbed.Connect(t, servers[name].URL(natsd.Store)).Conn)
		testbed.Must(t, err)
		return s
	}
	var lost, kept string
	first := open("server-0")
	testbed.Eventually(t, func() error {
		info, err := first.chunks.Info(t.Context())
		if err != nil || info.Cluster.Leader == "" || len(info.Cluster.Replicas) != 2 {
			return fmt.Errorf("the stream has no leader: %w", err)
		}
		lost, kept = info.Cluster.Leader, info.Cluster.Replicas[0].Name
		return nil
	})
	term := lead(t, open(kept))
	data := make([]byte, 8*ChunkSize+10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	const cut = 4 * ChunkSize
	blob, err := term.PutBlob("b", io.MultiReader(bytes.NewReader(data[:cut]), onRead(servers[lost].Close), bytes.NewReader(data[cut:])))
	testbed.Must(t, err)
	testbed.Must(t, term.Sweep(func() map[string]bool { return map[string]bool{"b": true} }))
	var got bytes.Buffer
	if testbed.Must(t, term.CopyBlob(&got, blob)); !bytes.Equal(got.Bytes(), data) {
		t.Error("the blob differs")
	}
	// A backup is restored to one server, where the object store's own reader is used.
	testbed.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second) // its consumer may be given to the lost server
		defer cancel()
		if got, err := term.objects.GetBytes(ctx, partName("b", 0)); err != nil || !bytes.Equal(got, data) {
			return fmt.Errorf("the object store read %d bytes: %w", len(got), err)
		}
		return nil
	})

	servers[kept].Close()
	testbed.Eventually(t, func() error {
		if term.conn.IsConnected() {
			return fmt.Errorf("still connected")
		}
		return nil
	})
	if !term.clustered() {
		t.Error("a leader that is cut off takes its store for a single server")
	}
	term.Resign()
	if err := term.CopyBlob(io.Discard, blob); !errors.Is(err, context.Canceled) {
		t.Errorf("a read that nobody can answer outlasted its term: %v", err)
	}
}
