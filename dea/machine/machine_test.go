package machine

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dea/dea/config"
	"dea/internal/testbed"
)

func watch(t *testing.T, dir string, health config.Health) *Watch {
	return New(Config{Health: health, DataDir: dir, RunDir: dir, Changed: func() {}, Log: testbed.Logger(t)})
}

func TestWhatAScriptSays(t *testing.T) {
	for name, c := range map[string]struct{ script, want string }{
		"nothing":             {"#!/bin/sh\necho fine", ""},
		"only a status":       {"#!/bin/sh\necho no ERROR here; exit 3", ""},
		"an error":            {"#!/bin/sh\necho fine; echo ERROR one >&2; echo ERROR two", "the health script says: ERROR one"},
		"no line end":         {"#!/bin/sh\nprintf ERR; printf 'OR cut\\r'", "the health script says: ERROR cut"},
		"after a flood":       {"#!/bin/sh\nhead -c 5000000 /dev/zero; echo; echo ERROR late", "the health script says: ERROR late"},
		"a long line":         {"#!/bin/sh\necho ERROR" + strings.Repeat("x", 999), "the health script says: ERROR" + strings.Repeat("x", 195)},
		"no such interpreter": {"#!/no/sh\n", "the health script cannot be run: fork/exec PATH: no such file or directory"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := testbed.Folder(t, map[string]string{"check": c.script})
			path := filepath.Join(dir, "check")
			got := watch(t, dir, config.Health{Script: path, Timeout: testbed.Patience}).runScript(t.Context())
			if got = strings.ReplaceAll(got, path, "PATH"); got != c.want {
				t.Fatalf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestAScriptThatHangsIsAFault(t *testing.T) {
	dir := testbed.Folder(t, map[string]string{"check": "#!/bin/sh\nsleep 600 & wait"})
	w := watch(t, dir, config.Health{Script: filepath.Join(dir, "check"), Timeout: 200 * time.Millisecond})
	if got := w.runScript(t.Context()); got != "the health script did not end within 200ms" {
		t.Fatal(got)
	}
}

func TestADiskIsBadWhileItIsFullOrReadOnly(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		dir := t.TempDir()
		testbed.Must(t, unix.Mount("small", dir, "tmpfs", 0, "size=20m"))
		defer unix.Unmount(dir, unix.MNT_DETACH) //nolint:errcheck // the namespace ends with the test
		w := watch(t, dir, config.Health{Interval: 10 * time.Millisecond, Timeout: testbed.Patience})
		await := func(want string) {
			t.Helper()
			testbed.Eventually(t, func() error {
				if got := strings.ReplaceAll(w.Unhealthy(), dir, "DIR"); got != want {
					return fmt.Errorf("got %q, want %q", got, want)
				}
				return nil
			})
		}
		await("")
		testbed.Must(t, os.WriteFile(filepath.Join(dir, "big"), make([]byte, 19<<20), 0o600))
		if got := w.Unhealthy(); !strings.HasSuffix(got, "has less than 2 MB free") { // with no wait for a timer
			t.Fatalf("a full disk gives %q", got)
		}
		if usage := w.Usage(); usage.DiskMB != 20 || usage.UsedMemoryMB < 19 || usage.UsedMemoryMB > usage.MemoryMB {
			t.Fatalf("the usage is %+v", usage)
		}
		testbed.Must(t, os.Remove(filepath.Join(dir, "big")))
		await("")
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan struct{})
		go func() { w.Run(ctx); close(ended) }()
		defer func() { cancel(); <-ended }()
		testbed.Eventually(t, func() error { return unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "") })
		await("DIR takes no writes: read-only file system")
	})
}

func TestAnOperatorsLeastRoomHoldsFromTheStart(t *testing.T) {
	if got := watch(t, t.TempDir(), config.Health{MinFreeDiskMB: math.MaxInt32}).Unhealthy(); !strings.Contains(got, "less than 2147483647 MB free") {
		t.Fatal(got)
	}
}
