//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"dea/dea/config"
	"dea/internal/bus"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

var shippedPool = config.Default().PoolSize

// deaStarter sends start messages to the built agent, and asks the app as soon as it is routed.
type deaStarter struct {
	t       *testing.T
	agent   *testbed.Agent
	orders  []protocol.Start // taken in turn
	ready   int              // containers in a full pool
	varz    atomic.Pointer[string]
	next    atomic.Int32
	waiting sync.Map // index to its chan of the address
}

// newDeaStarter returns with the droplet on the node and the pool full. The settings are more lines of dea.yml.
func newDeaStarter(t *testing.T, files map[string]string, pool int, settings ...string) *deaStarter {
	d := &deaStarter{t: t, ready: pool}
	d.agent = testbed.NewAgent(t, fmt.Sprintf("pool_size: %d\nresources: {memory_mb: 10000000, disk_mb: 100000000}\n%s", pool, strings.Join(settings, "\n")))
	_, err := bus.Subscribe(d.agent.Bus, protocol.SubjectComponentAnnounce, func(c protocol.Component, _ string) {
		d.varz.Store(new("http://" + strings.Join(c.Credentials, ":") + "@" + c.Host + "/varz"))
	})
	testbed.Must(t, err)
	_, err = bus.Subscribe(d.agent.Bus, protocol.SubjectRegister, func(r protocol.Registration, _ string) {
		if routed, ok := d.waiting.LoadAndDelete(r.InstanceIndex); ok {
			routed.(chan string) <- fmt.Sprintf("%s:%d", r.Host, r.Port)
		}
	})
	testbed.Must(t, err)
	testbed.Must(t, d.agent.Bus.Flush())
	d.agent.Boot()
	d.use(d.agent.Order("app", files))
	return d
}

// use makes an order the one that is started, and starts it once.
func (d *deaStarter) use(order protocol.Start) {
	d.orders = []protocol.Start{order}
	testbed.Must(d.t, d.start(time.Millisecond))
	d.reset()
}

// vary gives so many orders, each the first as the edit changes it.
func (d *deaStarter) vary(count int, edit func(i int, order *protocol.Start)) {
	first := d.orders[0]
	d.orders = make([]protocol.Start, count)
	for i := range d.orders {
		d.orders[i] = first
		edit(i, &d.orders[i])
	}
}

func (d *deaStarter) start(poll time.Duration) error {
	index, routed := int(d.next.Add(1)), make(chan string, 1)
	order := d.orders[index%len(d.orders)]
	order.Index = &index
	d.waiting.Store(strconv.Itoa(index), routed)
	d.agent.Send(order)
	select {
	case address := <-routed:
		return first200(address, poll)
	case <-time.After(testbed.Patience):
		return fmt.Errorf("instance %d was not routed", index)
	}
}

// nodeState is what /varz says of a node.
type nodeState struct {
	Ready int                        `json:"pool_ready"`
	Apps  map[string]json.RawMessage `json:"instance_registry"`
}

func (d *deaStarter) await(done func(nodeState) bool) {
	testbed.Eventually(d.t, func() error {
		var state nodeState
		testbed.Must(d.t, json.Unmarshal([]byte(testbed.Page(d.t, *d.varz.Load(), "")), &state))
		if !done(state) {
			return fmt.Errorf("%d containers are ready, and %d apps running", state.Ready, len(state.Apps))
		}
		return nil
	})
}

func (d *deaStarter) awaitPool() { d.await(func(s nodeState) bool { return s.Ready == d.ready }) }

// stopAll returns when nothing is left of any instance.
func (d *deaStarter) stopAll() {
	for _, order := range d.orders {
		d.agent.Bus.Send(protocol.SubjectStop, protocol.Filter{App: order.App})
	}
	d.await(func(s nodeState) bool { return len(s.Apps) == 0 })
}

func (d *deaStarter) reset() {
	d.stopAll()
	d.awaitPool()
	time.Sleep(settling)
}

func (d *deaStarter) end() { d.agent.End(syscall.SIGTERM) }

// dropletOf is a droplet's files: a folder's, as the app, and its start command.
func dropletOf(t *testing.T, dir, command string) map[string]string {
	files, folder := map[string]string{"staging_info.yml": "start_command: " + command}, os.DirFS(dir)
	testbed.Must(t, fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(folder, name)
		files[path.Join("app", name)] = string(content)
		return err
	}))
	return files
}
