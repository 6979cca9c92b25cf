// Package containertest opens a real container runtime for a test that runs inside testbed.Isolated.
package containertest

import (
	"net/netip"
	"path/filepath"
	"testing"

	"dea/internal/container"
	"dea/internal/install"
	"dea/internal/network"
	"dea/internal/stack"
	"dea/internal/testbed"
)

// Limits suit a small test.
var Limits = container.Limits{MemoryMB: 128, DiskMB: 64, FDs: 1024, Processes: 128, Inodes: 10_000, CPUShares: 16}

// Config describes a new install with no pool.
func Config(t *testing.T) container.Config {
	t.Helper()
	in, err := install.Open(t.TempDir())
	testbed.Must(t, err)
	t.Cleanup(func() { testbed.Must(t, in.Close()) })
	stacks, err := stack.Open(in.Dir, nil)
	testbed.Must(t, err)
	t.Cleanup(func() { testbed.Must(t, stacks.Close()) })
	testbed.Binary(t, "dea-static")
	return container.Config{
		Install:    in,
		Stacks:     stacks,
		ToolsDir:   filepath.Dir(testbed.Binary(t, "dea-init")),
		Network:    network.Config{LocalIP: netip.MustParseAddr("127.0.0.1")},
		PoolLimits: Limits,
		Log:        testbed.Logger(t),
	}
}

// Open gives a runtime that is closed when the test ends.
func Open(t *testing.T, config container.Config) *container.Runtime {
	t.Helper()
	runtime, _, err := container.Open(config, nil)
	testbed.Must(t, err)
	t.Cleanup(func() { testbed.Must(t, runtime.Close()) })
	return runtime
}
