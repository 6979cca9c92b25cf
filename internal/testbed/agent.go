package testbed

import (
	"bytes"
	_ "embed"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"dea/internal/bus"
	"dea/internal/protocol"
)

// ProbeApp is a Perl web app; its first lines say what it does.
//
//go:embed probe.pl
var ProbeApp string

// Agent is the built dea agent, on a NATS of its own, with the test as its controller. It needs Isolated.
type Agent struct {
	*Daemon
	ID, DataDir, ConfigFile, NATS string
	Bus                           *bus.Bus
	Registered, Unregistered      *Inbox[protocol.Registration]
	Exited                        *Inbox[protocol.Exited]
	Heartbeats                    *Inbox[protocol.Heartbeat]

	t        testing.TB
	blobs    *httptest.Server
	droplets sync.Map // sha1 to archive
}

// NewAgent is ready for Boot. The settings are lines of dea.yml.
func NewAgent(t testing.TB, settings string) *Agent {
	t.Helper()
	a := &Agent{t: t, DataDir: t.TempDir(), ConfigFile: filepath.Join(t.TempDir(), "dea.yml"), NATS: NATS(t)}
	a.Bus = Connect(t, a.NATS)
	a.Registered = Listen[protocol.Registration](t, a.Bus, protocol.SubjectRegister)
	a.Unregistered = Listen[protocol.Registration](t, a.Bus, protocol.SubjectUnregister)
	a.Exited = Listen[protocol.Exited](t, a.Bus, protocol.SubjectExited)
	a.Heartbeats = Listen[protocol.Heartbeat](t, a.Bus, protocol.SubjectHeartbeat)
	a.blobs = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if archive, ok := a.droplets.Load(r.URL.Path[1:]); ok {
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(archive.([]byte)))
		} else {
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(a.blobs.Close)
	Must(t, os.WriteFile(a.ConfigFile, fmt.Appendf(nil, "base_dir: %s\nnats_servers: [%q]\n%s\n", a.DataDir, a.NATS, settings), 0o600))
	return a
}

// StartAgent boots an agent with a small pool, so the settings must not give pool_size.
func StartAgent(t testing.TB, settings string) *Agent {
	t.Helper()
	a := NewAgent(t, "pool_size: 2\n"+settings)
	a.Boot()
	return a
}

// Boot runs the agent, or runs it again after it has ended.
func (a *Agent) Boot() {
	a.t.Helper()
	a.Daemon = StartDaemon(a.t, "agent", "--config", a.ConfigFile)
	a.ID = strings.Fields(a.Ready)[1]
}

// Order is a valid start message for a droplet of these files, named from /home/vcap. With none it is ProbeApp.
func (a *Agent) Order(app string, files map[string]string) protocol.Start {
	a.t.Helper()
	if files == nil {
		files = map[string]string{"app/probe.pl": ProbeApp, "staging_info.yml": "start_command: perl probe.pl\n"}
	}
	archive, sum := Tgz(a.t, files)
	a.droplets.Store(sum, archive)
	return protocol.Start{
		App: protocol.AppID(app), Name: app, Version: "v1", Index: new(0), Partition: "default", URIs: []string{app + ".localhost"},
		SHA1: sum, DropletURL: a.blobs.URL + "/" + sum, Limits: protocol.Limits{MemoryMB: 128, DiskMB: 1024, FDs: 1024},
	}
}

// Send publishes a start message.
func (a *Agent) Send(order protocol.Start) { a.Bus.Send(protocol.SubjectStart(a.ID), order) }

// Run starts an instance and returns its registration, once it is RUNNING.
func (a *Agent) Run(order protocol.Start) protocol.Registration {
	a.t.Helper()
	a.Send(order)
	return a.Registered.Await(func(r protocol.Registration) bool {
		return r.App == order.App && r.InstanceIndex == fmt.Sprint(*order.Index)
	})
}

// Find gives every answer to a dea.find.droplet.
func (a *Agent) Find(request protocol.FindDroplet) []protocol.FoundDroplet {
	a.t.Helper()
	return Collect[protocol.FoundDroplet](a, protocol.SubjectFindDroplet, request)
}

// Collect gives every answer that the agent makes to a request. It needs no wait: the agent answers in order, so
// they have all come once a later request is answered.
func Collect[T any](a *Agent, subject string, request any) []T {
	a.t.Helper()
	sub, err := a.Bus.SubscribeSync(a.Bus.NewInbox())
	Must(a.t, err)
	defer sub.Unsubscribe() //nolint:errcheck // the test is done with it
	Must(a.t, a.Bus.Ask(subject, sub.Subject, request))
	_, err = a.Bus.Request(protocol.SubjectComponentDiscover, nil, Patience)
	Must(a.t, err)
	count, _, err := sub.Pending()
	Must(a.t, err)
	var answers []T
	for range count {
		message, err := sub.NextMsg(Patience)
		Must(a.t, err)
		answer, err := bus.Decode[T](message.Data)
		Must(a.t, err)
		answers = append(answers, answer)
	}
	return answers
}
