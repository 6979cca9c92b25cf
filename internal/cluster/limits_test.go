package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"

	"dea/internal/bus"
	"dea/internal/natsd"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

// doorBed is a controller's NATS server and door on loopback, with a worker on its roster.
type doorBed struct {
	*Machine
	t                *testing.T
	addr             string
	worker, other    string
	controller, keys *bus.Bus // in the bus's account, and in the store's
}

const workerSecret = "the worker's secret"

func newDoorBed(t *testing.T) *doorBed {
	t.Parallel()
	cfg := Config{Dir: t.TempDir(), ID: uuid.NewString(), Advertise: netip.MustParseAddr("127.0.0.1"), Log: testbed.Logger(t)}
	s, err := found(cfg)
	testbed.Must(t, err)
	b := &doorBed{Machine: &Machine{cfg: cfg}, t: t, worker: uuid.NewString(), other: uuid.NewString()}
	s.Roster.Members = append(s.Roster.Members, Member{ID: b.worker, Digest: digest(workerSecret)})
	b.state.Store(&s)
	b.own, err = s.Authority.issue(s.Address)
	testbed.Must(t, err)
	server, err := natsd.Start(natsd.Config{Addr: Loopback(0), Dir: t.TempDir(), BusPassword: "bus-secret", StorePassword: "store-secret", Admit: b.admit}, cfg.Log)
	testbed.Must(t, err)
	t.Cleanup(server.Close)
	b.door = natsd.NewDoor(b.admit, cfg.Log)
	b.door.Lead(server)
	b.controller, b.keys = testbed.Connect(t, server.URL(natsd.Bus)), testbed.Connect(t, server.URL(natsd.Store))

	b.life, b.end = context.WithCancel(t.Context())
	t.Cleanup(b.Close)
	listener, err := net.Listen("tcp", Loopback(0))
	testbed.Must(t, err)
	b.addr = listener.Addr().String()
	b.serve(listener, func(client net.Conn) { b.door.Host(b.life, tls.Server(client, b.own)) })
	return b
}

func (b *doorBed) InProcessConn() (net.Conn, error) {
	return (&tls.Dialer{Config: b.Authority().trust()}).Dial("tcp", b.addr)
}

func (b *doorBed) connect(user, password string) (*nats.Conn, error) {
	conn, err := nats.Connect("", nats.InProcessServer(b), nats.UserInfo(user, password), nats.CustomInboxPrefix(inboxOf(b.worker)),
		nats.NoReconnect(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err == nil {
		b.t.Cleanup(conn.Close)
	}
	return conn, err
}

// heard is the subjects that a subscription got before "last", which is sent after all others.
func heard(t *testing.T, messages <-chan *nats.Msg, last string) (subjects []string) {
	t.Helper()
	for msg := range messages {
		if msg.Subject == last {
			break
		}
		subjects = append(subjects, msg.Subject)
	}
	return subjects
}

func TestOnlyMembersGetIn(t *testing.T) {
	b := newDoorBed(t)
	for _, login := range [][2]string{
		{b.worker, "wrong"}, {b.worker, ""}, {b.other, workerSecret}, {storeUser + b.worker, workerSecret},
		{"bus", "bus-secret"}, {"store", "store-secret"}, // those are for loopback
	} {
		if _, err := b.connect(login[0], login[1]); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("%q got %v", login, err)
		}
	}
	_, err := b.connect(storeUser+b.cfg.ID, b.state.Load().Secret)
	testbed.Must(t, err)
}

func TestAWorkerHearsOnlyItsOwn(t *testing.T) {
	b := newDoorBed(t)
	worker, err := b.connect(b.worker, workerSecret)
	testbed.Must(t, err)
	messages := make(chan *nats.Msg, 100)
	own, foreign := protocol.SubjectStart(b.worker), []string{
		protocol.SubjectStart(b.other), protocol.SubjectStagingStart(b.other), "node." + b.other + ".logs", "_INBOX.abc", inboxOf(b.other) + ".abc", "$KV.dea.app.1",
	}
	for _, subject := range append([]string{">", "*.>", "*.*.*", "dea.>", "dea.*.start", "staging.*.>", "_INBOX.>", "_INBOX.*", "_INBOX.*.>", own}, foreign...) {
		_, err = worker.ChanSubscribe(subject, messages)
		testbed.Must(t, err)
		if subject != own {
			_, err = worker.ChanQueueSubscribe(subject, "queue", messages)
			testbed.Must(t, err)
		}
	}
	testbed.Must(t, worker.Flush())
	for _, subject := range foreign {
		testbed.Must(t, errors.Join(b.keys.Publish(subject, nil), b.keys.Flush(), b.controller.Publish(subject, nil)))
	}
	testbed.Must(t, b.controller.Publish(own, nil))
	if got := heard(t, messages, own); got != nil {
		t.Errorf("the worker heard %v", got)
	}
}

func TestAWorkerCommandsNobody(t *testing.T) {
	b := newDoorBed(t)
	worker, err := b.connect(b.worker, workerSecret)
	testbed.Must(t, err)
	messages := make(chan *nats.Msg, 100)
	_, err = b.controller.ChanSubscribe(">", messages)
	testbed.Must(t, errors.Join(err, b.controller.Flush()))
	for _, subject := range []string{
		protocol.SubjectStart(b.other), protocol.SubjectStop, protocol.SubjectUpdate, protocol.SubjectPeers, protocol.SubjectFindDroplet,
		protocol.SubjectStaging, protocol.SubjectExpect, subjectRoster, "node." + b.other + ".heartbeat", "$JS.API.INFO", "$KV.dea.leader",
	} {
		testbed.Must(t, worker.Publish(subject, nil))
	}
	last := "node." + b.worker + ".heartbeat"
	testbed.Must(t, worker.PublishMsg(&nats.Msg{Subject: last, Reply: worker.NewInbox(), Header: nats.Header{"Own": {"header"}}, Data: make([]byte, 1<<19)}))
	if got := heard(t, messages, last); got != nil {
		t.Errorf("the worker published on %v", got)
	}
}

func TestTheDoorEndsAWorkerThatNamesAForeignSubject(t *testing.T) {
	b := newDoorBed(t)
	messages := make(chan *nats.Msg, 100)
	_, err := b.controller.ChanSubscribe(">", messages)
	testbed.Must(t, errors.Join(err, b.controller.Flush()))
	target := protocol.SubjectStart(b.other)
	trace := "NATS/1.0\r\nNats-Trace-Dest: " + target + "\r\n\r\n"
	for command, want := range map[string]string{
		"PUB router.greet " + target + " 0\r\n\r\n":                                          "Reply Subject",
		"pub\trouter.greet\t" + target + "\t0\r\n\r\n":                                       "Reply Subject",
		"HPUB router.greet " + target + " 12 12\r\nNATS/1.0\r\n\r\n\r\n":                     "Reply Subject",
		fmt.Sprintf("HPUB router.greet %d %[1]d\r\n%s\r\n", len(trace), trace):               "Header Is Reserved",
		"PUB router.greet -1\r\n":                                                            "Malformed",
		"PUB\r\n":                                                                            "Malformed",
		`CONNECT {"user": "bus", "pass": "bus-secret"}` + "\r\nPUB " + target + " 0\r\n\r\n": "Not Open",
	} {
		conn, err := b.InProcessConn()
		testbed.Must(t, err)
		fmt.Fprintf(conn, "CONNECT {\"user\": %q, \"pass\": %q, \"headers\": true}\r\n%s", b.worker, workerSecret, command)
		if answer, _ := io.ReadAll(conn); !strings.Contains(string(answer), want) {
			t.Errorf("%q was answered with %q", command, answer)
		}
		conn.Close()
	}
	testbed.Must(t, b.controller.Publish("last", nil))
	if got := heard(t, messages, "last"); got != nil {
		t.Errorf("%v got through", got)
	}
}
