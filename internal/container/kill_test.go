package container_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"dea/internal/container"
	"dea/internal/container/containertest"
	"dea/internal/testbed"
)

func TestAContainerDiesWhenDescriptorsHaveRunOut(t *testing.T) {
	isolated(t, func(b *bed) {
		c, err := b.runtime.Claim(b.Context(), container.Spec{Stack: b.stack, Limits: containertest.Limits})
		testbed.Must(b, err)
		var limit syscall.Rlimit
		testbed.Must(b, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
		testbed.Must(b, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
		destroyed := make(chan error, 1)
		go func() { destroyed <- c.Destroy() }()
		select {
		case err := <-destroyed:
			b.Log("left for the sweep:", err)
		case <-time.After(testbed.Patience):
			b.Error("Destroy hangs")
		}
		testbed.Must(b, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
		if err := syscall.Kill(c.Handle().Pid, 0); !errors.Is(err, syscall.ESRCH) {
			b.Errorf("dea-init is still there: %v", err)
		}
	})
}
