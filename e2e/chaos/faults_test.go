package chaos

import (
	"math/rand/v2"
	"syscall"

	"dea/internal/testbed"
)

// fault strikes a machine, and returns what ends it. The machine's own instances may be restarted; no other may.
type fault struct {
	name   string
	strike func(m *machine, random *rand.Rand) (mend func())
}

var faults = []fault{
	{"kill", func(m *machine, _ *rand.Rand) func() {
		m.End(syscall.SIGKILL)
		return func() { m.Boot() }
	}},
	{"restart NATS and the parts", func(m *machine, _ *rand.Rand) func() {
		m.End(syscall.SIGUSR1)
		return func() { m.Boot() }
	}},
	{"pause", func(m *machine, _ *rand.Rand) func() {
		testbed.Must(m.t, m.Cmd.Process.Signal(syscall.SIGSTOP))
		return func() { testbed.Must(m.t, m.Cmd.Process.Signal(syscall.SIGCONT)) }
	}},
	{"cut the link", func(m *machine, _ *rand.Rand) func() {
		m.Cut()
		return m.Mend
	}},
	{"cut the power", func(m *machine, _ *rand.Rand) func() {
		m.Crash()
		return func() {
			m.Mend()
			m.Boot()
		}
	}},
	{"kill a process in a container", func(m *machine, random *rand.Rand) func() {
		if inside := m.processes(); len(inside) > 0 {
			_ = syscall.Kill(inside[random.IntN(len(inside))].pid, syscall.SIGKILL) // it may have just ended
		}
		return func() {}
	}},
	{"fill the disk", func(m *machine, _ *rand.Rand) func() { return testbed.FillDisk(m.t, m.DataDir) }},
	{"truncate downloads", downloads("reject with tcp reset")},
	{"stall downloads", downloads("drop")},
}

// downloads applies a verdict to all but the beginning of the answers from the machine's API port, which blobs are.
func downloads(verdict string) func(*machine, *rand.Rand) func() {
	return func(m *machine, _ *rand.Rand) func() {
		m.must(`nft "table ip fault { chain in { type filter hook input priority 0; tcp sport 8070 ct reply bytes > 100000 $1; }; }"`, verdict)
		return func() { m.must(`nft delete table ip fault`) }
	}
}
