package chaos

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"dea/internal/api"
	"dea/internal/install"
	"dea/internal/testbed"
)

const instanceMB = 64

// No pool, so that each container must be some instance's.
const settings = "pool_size: 0\nresources: {memory_mb: 8192, disk_mb: 65536}\n"

// bed is three controllers, each of them a node too, and all that they have acknowledged.
type bed struct {
	t        *testing.T
	machines []*machine
	apps     []*app

	mu       sync.Mutex
	misled   []string // answers that came from another app than the one asked
	requests int
}

type machine struct {
	*testbed.Machine
	t       *testing.T
	install *install.Install
	idle    holdings // with no app
}

func newBed(t *testing.T) *bed {
	b, cluster := &bed{t: t}, testbed.NewCluster(t, settings)
	for i := range 3 {
		m := &machine{Machine: cluster.Add(), t: t}
		var err error
		m.install, err = install.Find(m.DataDir)
		testbed.Must(t, err)
		m.must(`mount "$1" "$2"`, testbed.OwnDisk(t, m.DataDir), m.DataDir) // the test and the machine each see it
		if i == 0 {
			m.Boot()
		} else {
			m.Boot("--join", b.machines[0].JoinToken(true))
		}
		b.machines = append(b.machines, m)
	}
	for _, name := range []string{"ant", "bee", "cat", "dog"} {
		b.apps = append(b.apps, &app{name: name, possible: []wish{{}}})
	}
	testbed.Eventually(t, func() error { _, err := b.look(); return err })
	for _, m := range b.machines {
		testbed.Eventually(t, func() (err error) {
			// An agent makes one container when it starts, to see that it can.
			if m.idle, err = m.holdings(); err == nil && m.idle["container"]+m.idle["cgroup"]+m.idle["loop"]+m.idle["veth"] > 0 {
				err = fmt.Errorf("%s is not idle: %v", m.Name, m.idle)
			}
			return err
		})
	}
	return b
}

func (m *machine) shell(script string, args ...string) (string, error) {
	output, err := m.Program("bash", append([]string{"-ec", script, "bash"}, args...)...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("on %s, %s: %w: %s", m.Name, script, err, output)
	}
	return strings.TrimSpace(string(output)), err
}

func (m *machine) must(script string, args ...string) {
	m.t.Helper()
	_, err := m.shell(script, args...)
	testbed.Must(m.t, err)
}

func ask[T any](m *machine, args ...string) (answer T, err error) {
	outcome := m.Try(append(args, "--json")...)
	if outcome.Status != 0 {
		return answer, fmt.Errorf("on %s, dea %s: %s", m.Name, strings.Join(args, " "), outcome.Stderr)
	}
	return answer, json.Unmarshal([]byte(outcome.Stdout), &answer)
}

func (m *machine) clientConfig() (config api.Config) {
	text, err := os.ReadFile(filepath.Join(m.DataDir, "client.json"))
	testbed.Must(m.t, err)
	testbed.Must(m.t, json.Unmarshal(text, &config))
	return config
}
