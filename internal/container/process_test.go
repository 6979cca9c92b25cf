package container_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"dea/internal/container"
	"dea/internal/initproto"
	"dea/internal/testbed"
)

func TestRun(t *testing.T) {
	isolated(t, func(b *bed) {
		c := b.claim("")
		input := strings.Repeat("0123456789", 100_000)
		var stdout, stderr bytes.Buffer
		p := c.script(`cat; printf %s "$ODD" >&2; sleep 1000 & exit 3`)
		odd := "$3 `id` 'a' \"b\"\nsecond line " + strings.Repeat("é", 60_000)
		p.Env = append([]string{"ODD=" + odd}, p.Env...)
		p.Stdin, p.Stdout, p.Stderr = strings.NewReader(input), &stdout, &stderr
		exit, err := c.Run(b.Context(), p)
		if err != nil || exit.Status != 3 || stdout.String() != input || stderr.String() != odd {
			b.Errorf("got %+v, %v, with %d and %d bytes of output", exit, err, stdout.Len(), stderr.Len())
		}

		if _, err := c.Run(b.Context(), container.Process{Args: []string{"nonesuch"}, Env: b.stack.Env, Dir: "/"}); err == nil ||
			!strings.Contains(err.Error(), "nonesuch: command not found") {
			b.Errorf("a missing command gave %v", err)
		}

		testbed.Must(b, c.KillAll(b.Context()))
		cause := errors.New("enough")
		ctx, cancel := context.WithTimeoutCause(b.Context(), 300*time.Millisecond, cause)
		defer cancel()
		if _, err := c.Run(ctx, c.script("sleep 1000 | sleep 1000")); !errors.Is(err, cause) {
			b.Errorf("a cancelled run gave %v", err)
		}
		c.awaitNo("sleep")
	})
}

func (c box) awaitNo(command string) {
	c.b.Helper()
	testbed.Eventually(c.b, func() error {
		if names, _ := c.try("cat /proc/[0-9]*/comm"); strings.Contains(names, command) {
			return fmt.Errorf("still there: %.200q", names)
		}
		return nil
	})
}

func TestStopGivesTheWholeTreeItsGrace(t *testing.T) {
	isolated(t, func(b *bed) {
		c := b.claim("")
		app := c.launch(`true && perl -e '$| = 1; $SIG{TERM} = sub { sleep 1; print "finished\n"; exit }; print "up\n"; sleep'; true`)
		c.awaitLog("up")
		testbed.Must(b, c.Stop(b.Context(), testbed.Patience))
		c.await(app)
		if log := c.log("stdout.log"); log != "up\nfinished\n" {
			b.Errorf("the server beneath the shell logged %q", log)
		}

		c = b.claim("")
		app = c.launch(`trap '' TERM; echo up; sleep 1000`)
		c.awaitLog("up")
		testbed.Must(b, c.Stop(b.Context(), 50*time.Millisecond))
		if exit := c.await(app); exit.Status != 137 {
			b.Errorf("an app that ignores SIGTERM ended with %+v", exit)
		}
	})
}

func TestOrphansAreReapedAndEndWithTheApp(t *testing.T) {
	isolated(t, func(b *bed) {
		c := b.claim("", func(spec *container.Spec) { spec.Limits.Processes = 600 })
		app := c.launch(`perl -e 'for (1..500) { fork or do { fork; exit }; wait }'; mkdir /dev/shm/d; touch /dev/shm/d/f; chmod 0 /dev/shm/d; setsid sleep 1000 & echo made; until test -e go; do sleep .05; done; exit 42`)
		c.awaitLog("made")
		c.awaitNo("perl")
		c.prints("touch go", "")
		if exit := c.await(app); exit.Status != 42 {
			b.Errorf("the app ended with %+v", exit)
		}
		if names, _ := c.try("cat /proc/[0-9]*/comm"); strings.Contains(names, "sleep") {
			b.Errorf("a daemon outlived the app: %q", names)
		}
		c.prints("ls /dev/shm", "")
	})
}

func TestLogsAreCappedAndCutsAreMarked(t *testing.T) {
	isolated(t, func(b *bed) {
		neighbour, c := b.claim(""), b.claim("")
		neighbour.serve()
		const lines = 40_000
		app := c.launch(fmt.Sprintf(`exec perl -e 'printf "%%08d %%s\n", $_, "x" x 990 for 1..%d; print STDERR "y" x 20e6'`, lines))
		neighbour.answers()
		c.await(app)

		older, newer := c.log("stdout.log.1"), c.log("stdout.log")
		mark, newer, _ := strings.Cut(newer, "\n")
		if !strings.Contains(mark, "dropped") || len(older) > initproto.RotateBytes || len(older) < initproto.RotateBytes/2 {
			b.Errorf("after %d bytes of older log came %.80q", len(older), mark)
		}
		kept := strings.Split(strings.TrimSuffix(older+newer, "\n"), "\n")
		for i, line := range kept {
			if want := fmt.Sprintf("%08d %s", lines-len(kept)+1+i, strings.Repeat("x", 990)); line != want {
				b.Fatalf("line %d is %.40q, want %.40q", i, line, want)
			}
		}

		older, newer = c.log("stderr.log.1"), c.log("stderr.log")
		older, marked := strings.CutSuffix(older, " [dea: line cut by log rotation]\n")
		if !marked || older+newer != strings.Repeat("y", 20e6) {
			b.Errorf("one long line became %d and %d bytes, marked: %t", len(older), len(newer), marked)
		}
	})
}
