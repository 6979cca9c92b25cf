package container_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"dea/internal/container"
	"dea/internal/container/containertest"
	"dea/internal/stack"
	"dea/internal/testbed"
)

// bed is a runtime and the means to ask things of its containers.
type bed struct {
	*testing.T
	config  container.Config
	runtime *container.Runtime
	stack   *stack.Stack
}

func openBed(t *testing.T, config container.Config) *bed {
	t.Helper()
	host, err := config.Stacks.Get("")
	testbed.Must(t, err)
	return &bed{T: t, config: config, runtime: containertest.Open(t, config), stack: host}
}

// isolated runs a test on a default runtime.
func isolated(t *testing.T, test func(b *bed)) {
	t.Helper()
	testbed.Isolated(t, func(t *testing.T) { test(openBed(t, containertest.Config(t))) })
}

// box is a claimed container.
type box struct {
	*container.Container
	b *bed
}

func (b *bed) claim(layer string, edits ...func(*container.Spec)) box {
	b.Helper()
	spec := container.Spec{Stack: b.stack, Limits: containertest.Limits, Inbound: true}
	for _, edit := range edits {
		edit(&spec)
	}
	c, err := b.runtime.Claim(b.Context(), spec)
	testbed.Must(b, err)
	b.Cleanup(func() { testbed.Must(b, c.Destroy()) })
	testbed.Must(b, c.MountHome(layer))
	return box{c, b}
}

func (c box) script(script string) container.Process {
	return container.Process{Args: []string{"bash", "-c", script}, Env: c.b.stack.Env, Dir: container.HomeDir}
}

// try returns a script's output and status.
func (c box) try(script string) (string, int) {
	c.b.Helper()
	var output bytes.Buffer
	p := c.script(script)
	p.Stdout, p.Stderr = &output, &output
	exit, err := c.Run(c.b.Context(), p)
	testbed.Must(c.b, err)
	return strings.TrimSpace(output.String()), exit.Status
}

// prints wants a script to succeed with exactly this output.
func (c box) prints(script, want string) {
	c.b.Helper()
	if got, status := c.try(script); got != want || status != 0 {
		c.b.Errorf("%s\nprinted %q with status %d, want %q", script, got, status, want)
	}
}

// fails wants a script to fail for this reason.
func (c box) fails(script, reason string) {
	c.b.Helper()
	if got, status := c.try(script); !strings.Contains(got, reason) || status == 0 {
		c.b.Errorf("%s\nprinted %q with status %d, want a failure with %q", script, got, status, reason)
	}
}

func (c box) launch(script string) *container.App {
	c.b.Helper()
	app, err := c.Launch(c.b.Context(), c.script(script))
	testbed.Must(c.b, err)
	return app
}

func (c box) await(app *container.App) container.Exit {
	c.b.Helper()
	select {
	case <-app.Done():
	case <-time.After(testbed.Patience):
		c.b.Fatal("the app did not end")
	}
	if app.Exit() == nil {
		c.b.Fatal("the container died with its app")
	}
	return *app.Exit()
}

func (c box) log(name string) string {
	c.b.Helper()
	text, err := c.Logs().ReadFile(name)
	testbed.Must(c.b, err)
	return string(text)
}

// awaitLog waits for a line of the app's.
func (c box) awaitLog(text string) {
	c.b.Helper()
	testbed.Eventually(c.b, func() error {
		if log := c.log("stdout.log"); !strings.Contains(log, text) {
			return fmt.Errorf("no %q in %q; stderr has %q", text, log, c.log("stderr.log"))
		}
		return nil
	})
}

// peerEcho answers each connection with the address that it came from.
const peerEcho = `exec perl -MIO::Socket::INET -e '
	$| = 1; $s = IO::Socket::INET->new(LocalPort => 8080, Listen => 9, ReuseAddr => 1) or die $!; print "listening\n";
	while ($c = $s->accept) { print $c $c->peerhost; close $c }'`

func (c box) serve() *container.App {
	c.b.Helper()
	app := c.launch(peerEcho)
	c.awaitLog("listening")
	return app
}

// hear returns all that a server says.
func hear(address string) (string, error) {
	conn, err := net.DialTimeout("tcp", address, testbed.Patience)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	text, err := io.ReadAll(conn)
	return string(text), err
}

func (c box) hostPort() string { return fmt.Sprintf("127.0.0.1:%d", c.Handle().Port) }

func (c box) answers() {
	c.b.Helper()
	if peer, err := hear(c.hostPort()); err != nil || peer == "" || strings.HasPrefix(peer, "127.") {
		c.b.Errorf("the app saw its client as %q (%v), want an address that is not loopback", peer, err)
	}
}
