package container_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"testing"

	"dea/internal/container"
	"dea/internal/container/containertest"
	"dea/internal/stack"
	"dea/internal/testbed"
)

func TestThePoolRefillsAndRunsDryGracefully(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		config := containertest.Config(t)
		config.PoolSize = 3
		b := openBed(t, config)
		awaitFull := func() {
			testbed.Eventually(t, func() error {
				if ready := b.runtime.Ready(); ready != 3 {
					return fmt.Errorf("%d ready", ready)
				}
				return nil
			})
		}
		awaitFull()
		boxes := make([]box, 8)
		var claiming sync.WaitGroup
		for i := range boxes {
			claiming.Go(func() { boxes[i] = b.claim("") })
		}
		claiming.Wait()
		ports := map[uint16]bool{}
		for _, c := range boxes {
			c.prints("echo ok", "ok")
			ports[c.Handle().Port] = true
		}
		if len(ports) != len(boxes) {
			t.Errorf("%d containers have the ports %v", len(boxes), ports)
		}
		awaitFull()
	})
}

func TestThePoolFollowsTheStacksAndDisksThatAreClaimed(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		config := containertest.Config(t)
		config.PoolSize = 2
		catalog, err := stack.NewCatalog(config.Install.Dir)
		testbed.Must(t, err)
		b := openBed(t, config)
		// awaitPool wants this many ready containers, and disks of these sizes, whether in use or ready.
		awaitPool := func(containers int, disks string) {
			t.Helper()
			testbed.Eventually(t, func() error {
				sizes := testbed.Shell(t, `for loop in $(grep -ls "^$1/" /sys/block/loop*/loop/backing_file); do
					echo $(($(cat "${loop%/loop/*}/size") >> 11)); done | sort -n | xargs`, config.Install.Dir)
				if ready := b.runtime.Ready(); ready != containers || sizes != disks {
					return fmt.Errorf("%d containers are ready, and there are disks of %s MB", ready, sizes)
				}
				return nil
			})
		}
		use := func(name string, diskMB int) {
			st, err := config.Stacks.Get(name)
			testbed.Must(t, err)
			c := b.claim("", func(spec *container.Spec) { spec.Stack, spec.Limits.DiskMB = st, diskMB })
			c.prints(". /etc/os-release; echo $VERSION_ID >/tmp/version; read -r version </tmp/version; echo $version", name)
			testbed.Must(t, c.Destroy())
		}
		impossible := container.Spec{Stack: b.stack, Limits: containertest.Limits}
		impossible.Limits.DiskMB = 1 << 42
		if _, err := b.runtime.Claim(t.Context(), impossible); err == nil {
			t.Error("a disk of four exabytes was made")
		}
		awaitPool(2, "67 67")
		for _, name := range []string{"1", "2"} {
			_, err := catalog.Add(t.Context(), stack.Spec{Name: name, PackagePath: testbed.RootFS(t, name)}, io.Discard)
			testbed.Must(t, err)
		}
		use("1", 100)
		awaitPool(4, "67 104")
		use("1", 100)
		use("2", 200) // the two share a pool
		awaitPool(4, "104 206")
		for _, name := range []string{"1", "2"} {
			_, err := catalog.Remove(name)
			testbed.Must(t, err)
		}
		awaitPool(2, "104 206")
	})
}

func TestContainersOutliveTheirRuntimeAndCloseLeavesNothing(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		config := containertest.Config(t)
		config.PoolSize = 2
		before := testbed.Footprint(t, config.Install.Dir)
		host, err := config.Stacks.Get("")
		testbed.Must(t, err)
		first, _, err := container.Open(config, nil)
		testbed.Must(t, err)
		b := &bed{T: t, config: config, runtime: first, stack: host}
		claim := func() box {
			c, err := first.Claim(t.Context(), container.Spec{Stack: host, Limits: containertest.Limits, Inbound: true})
			testbed.Must(t, err)
			testbed.Must(t, c.MountHome(""))
			t.Cleanup(func() { c.Home().Close() })
			return box{c, b}
		}
		serving, exited, killed, unsaved := claim(), claim(), claim(), claim()
		serving.serve().Forget()
		exited.await(exited.launch("echo kept > file; exit 42"))
		unsaved.serve().Forget()
		app := killed.launch("sleep 1000")
		testbed.Must(t, syscall.Kill(killed.Handle().Pid, syscall.SIGKILL))
		if <-app.Done(); app.Exit() != nil {
			t.Errorf("a killed container reported %+v", app.Exit())
		}
		testbed.Must(t, first.Leave())
		serving.answers()
		// A killed agent's handles close; here the test has to stand in for that.
		for _, c := range []box{serving, exited, killed, unsaved} {
			c.Home().Close()
		}
		_, _ = syscall.Wait4(killed.Handle().Pid, nil, 0, nil)

		second, adopted, err := container.Open(config, []container.Handle{serving.Handle(), exited.Handle(), killed.Handle()})
		testbed.Must(t, err)
		if adopted[0] == nil || adopted[1] == nil || adopted[2] != nil {
			t.Fatalf("adopted %v, want the first two", adopted)
		}
		box{adopted[0], b}.answers()
		if _, err := hear(unsaved.hostPort()); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a container that nobody saved: %v, want it gone", err)
		}
		app, err = adopted[1].Rejoin(t.Context())
		testbed.Must(t, err)
		if text, err := adopted[1].Home().ReadFile("file"); app.Exit() == nil || app.Exit().Status != 42 || string(text) != "kept\n" {
			t.Errorf("the exited app has exit %+v and file %q (%v)", app.Exit(), text, err)
		}
		if during := testbed.Footprint(t, config.Install.Dir); len(during) <= len(before) {
			t.Errorf("the footprint shows nothing of running containers: %q", during)
		}
		testbed.Must(t, errors.Join(adopted[0].Destroy(), adopted[1].Destroy(), second.Close(), config.Install.Close()))
		testbed.AwaitFootprint(t, config.Install.Dir, before)
		if _, err := os.Stat(config.Install.RunDir); err == nil {
			t.Error("the run folder is still there")
		}
	})
}
