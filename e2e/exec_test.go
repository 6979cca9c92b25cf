package e2e

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"dea/internal/api"
	"dea/internal/testbed"
)

// begins starts a command, and returns once it has printed a line.
func (d developer) begins(args ...string) (cmd *exec.Cmd, rest *bufio.Reader, stderr *strings.Builder) {
	d.t.Helper()
	cmd, stderr = d.Command(args...), &strings.Builder{}
	cmd.Stderr = stderr
	stdout, err := cmd.StdoutPipe()
	testbed.Must(d.t, err)
	testbed.Must(d.t, cmd.Start())
	rest = bufio.NewReader(stdout)
	if _, err := rest.ReadString('\n'); err != nil {
		d.t.Fatalf("dea %q printed nothing (%v): %s", args, cmd.Wait(), stderr)
	}
	return cmd, rest, stderr
}

func (d developer) ends(cmd *exec.Cmd, status int) {
	d.t.Helper()
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != status {
		d.t.Errorf("%q ended with %v, not status %d: %v", cmd.Args[1:], err, status, cmd.Stderr)
	}
}

// awaitNoProcess looks at the whole test's pid namespace, which holds every container's.
func (d developer) awaitNoProcess(commandLine string) {
	d.t.Helper()
	testbed.Eventually(d.t, func() error {
		entries, err := os.ReadDir("/proc")
		for _, entry := range entries {
			if words, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline"); strings.HasPrefix(strings.ReplaceAll(string(words), "\x00", " "), commandLine) {
				return fmt.Errorf("%q still runs", words)
			}
		}
		return err
	})
}

func TestCommandsRunBesideAnAppAndInANewContainer(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		d.save(".profile", "export FROM_PROFILE=yes; echo from-profile; read -r eaten\n", 0o644)
		d.save("Procfile", "web: perl probe.pl\nworker: trap 'echo got-hup' HUP; echo waiting; while :; do sleep 0.05; done\n", 0o644)
		d.save("manifest.yml", "applications:\n- {name: shop, memory: 64M, env: {A: 'x $y'}, processes: [{type: worker, instances: 1, memory: 32M}]}\n", 0o644)
		d.runs("push")
		before := clientJSON[api.App](d, "app", "shop")
		d.inside("shop", "touch written-live")

		data := make([]byte, 5<<20) // more than every buffer on the way
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		for _, verb := range []string{"exec", "run"} {
			outcome := d.typing("", 7, verb, "shop", "--", "bash", "-c", `echo "$A,$FROM_PROFILE,$PWD,$USER"; echo oops >/dev/stderr; test -t 0 || exit 7`)
			d.gets(outcome.Stdout, "x $y,yes,/home/vcap/app,vcap\n")
			d.gets(outcome.Stderr, "from-profile\noops\n")
			d.gets(d.runs(verb, "shop", "--", "printf", "[%s]", "$(id)", "a  b", "", "'", "*", "-i", "é\n").Stdout, "[$(id)][a  b][]['][*][-i][é\n]")
			if echoed := d.typing(string(data), 0, verb, "shop", "--", "cat").Stdout; sha256.Sum256([]byte(echoed)) != sha256.Sum256(data) {
				t.Errorf("%s gave back %d bytes that are not the %d sent", verb, len(echoed), len(data))
			}
			d.typing(string(data), 0, verb, "shop", "--", "true")
			d.sees(d.fails(127, verb, "shop", "--", "rake db:migrate"), "not found", "bash -c")
			d.sees(d.fails(137, verb, "shop", "--", "perl", "-e", `$x .= "x" x 1e6 while 1`), "out of memory.* 64 MB")

			cmd, _, _ := d.begins(verb, "shop", "--", "bash", "-c", "trap 'exit 42' INT; echo ready; while :; do sleep 0.05; done")
			testbed.Must(t, cmd.Process.Signal(os.Interrupt))
			d.ends(cmd, 42)

			// The client is killed while its output is not read, and after a daemon has left the command's session.
			cmd, _, _ = d.begins(verb, "shop", "--", "bash", "-c", "(setsid sleep 9871 &); exec yes 9872")
			testbed.Must(t, cmd.Process.Kill())
			d.ends(cmd, -1)
			d.awaitNoProcess("yes 9872")
			d.awaitNoProcess("sleep 9871")
		}
		d.runs("exec", "shop", "--", "test", "-e", "written-live")
		d.fails(1, "run", "shop", "--", "test", "-e", "written-live")
		d.gets(d.runs("exec", "shop", "--process", "worker", "--", "printenv", "DYNO").Stdout, "worker.1\n")
		d.gets(d.runs("run", "shop", "-m", "48M", "--", "printenv", "MEMORY_LIMIT", "CF_PROCESS_TYPE").Stdout, "48m\nrun\n")
		d.sees(d.fails(1, "run", "shop", "-m", "900G", "--", "true"), "no node has .* memory")
		d.sees(d.fails(1, "exec", "shop", "-i", "3", "--", "true"), "no instance web.3")
		d.sees(d.fails(1, "run", "nothing", "--", "true"), "there is no app")
		d.sees(d.fails(2, "run", "shop", "ls"), "put -- before")
		d.sees(d.fails(2, "run", "shop", "ls", "-la"), "go after --")
		usesATerminal(t, d)

		d.sees(d.runs("signal", "shop", "sighup", "--process", "worker").Stderr, "to 1 instance")
		d.sees(d.fails(2, "signal", "shop", "NOPE"), "not a signal")
		logs := d.awaitSeen("got-hup", "logs", "shop")
		if strings.Contains(logs, "oops") || strings.Contains(logs, "9872") || strings.Contains(logs, "memory") {
			t.Errorf("a command's output is in the app's logs:\n%s", logs)
		}
		for i, in := range clientJSON[api.App](d, "app", "shop").Instances {
			d.gets(in.ID+in.ExitDescription, before.Instances[i].ID)
		}
		if events := d.runs("events", "shop").Stdout; !strings.Contains(events, `"printf" was run in web.0`) || strings.Contains(events, "db:migrate") {
			t.Errorf("the events should name programs, and no arguments:\n%s", events)
		}
		signed := strings.TrimSpace(d.runs("files", "shop", "--url").Stdout)
		_, signature, _ := strings.Cut(signed, "?")
		if status, _, _ := testbed.Fetch("http://127.0.0.1:8070/v1/apps/shop/instances/"+before.Instances[0].ID+"/exec?"+signature, ""); status != http.StatusUnauthorized {
			t.Errorf("a file's signature got %d from exec", status)
		}

		// The app's own end is reported as its own, though a command was killed for memory a moment ago.
		cmd, _, stderr := d.begins("exec", "shop", "--", "bash", "-c", "echo ready; sleep 1000")
		d.runs("signal", "shop", "TERM", "-i", "0")
		d.ends(cmd, 137)
		d.sees(stderr.String(), "because the app exited")
		testbed.Eventually(t, func() error {
			if web := clientJSON[api.App](d, "app", "shop").Instances[0]; web.State != "RUNNING" || !strings.Contains(web.ExitDescription, "signal 15") {
				return fmt.Errorf("web is %+v", web)
			}
			return nil
		})

		cmd, _, stderr = d.begins("exec", "shop", "--", "bash", "-c", "trap '' TERM; echo ready; sleep 1000")
		d.runs("restart", "shop")
		d.ends(cmd, 1)
		d.sees(stderr.String(), "the instance was stopped")

		free := clientJSON[[]api.Node](d, "nodes")[0].FreeMemoryMB
		cmd, _, _ = d.begins("run", "shop", "-m", "500M", "--", "bash", "-c", "echo ready; exec sleep 9873")
		d.End(syscall.SIGKILL)
		d.ends(cmd, 1)
		d.awaitNoProcess("sleep 9873")
		d.Boot()
		testbed.Eventually(t, func() error {
			if nodes := clientJSON[[]api.Node](d, "nodes"); len(nodes) == 0 || nodes[0].FreeMemoryMB < free {
				return fmt.Errorf("%d MB were free before the command, and now: %+v", free, nodes)
			}
			return nil
		})
		d.gets(d.runs("exec", "shop", "--", "printenv", "A").Stdout, "x $y\n")
	})
}

func TestACommandPassesTheRouterAndEndsWithItsToken(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		dir := testbed.Folder(t, map[string]string{"app/Procfile": "web: sleep 1000\n"})
		cert, key, config := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), "DEA_CONFIG="+filepath.Join(dir, "client.json")
		testbed.WriteCertificate(t, cert, key, "api.localhost", "*.localhost")
		d := developer{testbed.StartPlatform(t, "pool_size: 1", "--https", "127.0.0.1:8443", "--tls-cert", cert, "--tls-key", key), t, dir}
		d.runs("push", "shop", "-p", "app", "--no-start")
		login := d.Command("login", "https://api.localhost:8443", "--ca", cert)
		login.Env, login.Stdin = append(login.Env, config), strings.NewReader(d.Dea("token", "create", "dev", "--app", "shop"))
		testbed.Must(t, login.Run())

		cmd := d.Command("run", "shop", "--", "bash", "-c", "head -1; exec sleep 9875")
		var said lockedText
		cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(cmd.Env, config), strings.NewReader("echoed\n"), &said, &said
		testbed.Must(t, cmd.Start())
		said.await(t, "echoed\n")
		d.Dea("token", "revoke", "dev")
		d.ends(cmd, 1)
		d.sees(said.String(), "revoked")
		d.awaitNoProcess("sleep 9875")
	})
}

func usesATerminal(t *testing.T, d developer) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	testbed.Must(t, err)
	defer master.Close()
	fd := int(master.Fd())
	testbed.Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	testbed.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprintf("/dev/pts/%d", number), os.O_RDWR|unix.O_NOCTTY, 0)
	testbed.Must(t, err)
	defer terminal.Close()
	testbed.Must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 31, Col: 101}))

	var screen lockedText
	go io.Copy(&screen, master) //nolint:errcheck // it ends with the terminal
	types := func(keys, shown string) {
		t.Helper()
		_, err := master.WriteString(keys)
		testbed.Must(t, err)
		screen.await(t, shown)
	}
	cmd := d.Command("exec", "shop")
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(cmd.Env, "TERM=vt100"), terminal, terminal, terminal
	testbed.Must(t, cmd.Start())
	types("", "$ ")
	types("echo $TERM $(stty size) $(tty) >/dev/stdout\r", "vt100 31 101 /dev/pts/0\r\n")
	testbed.Must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 40, Col: 90}))
	types("while [ \"$(stty size)\" = '31 101' ]; do sleep 0.02; done; stty size\r", "40 90\r\n")
	types("nohup sleep 9874 & perl -e '$|=1; print 6*7, qq(!\\n); sleep 1000'\r", "42!")
	types("\x03", "^C")
	types("exit $?\r", "")
	d.ends(cmd, 130)
	d.awaitNoProcess("sleep 9874")
	if modes, err := unix.IoctlGetTermios(fd, unix.TCGETS); err != nil || modes.Lflag&unix.ECHO == 0 {
		t.Errorf("the terminal was left raw (%v)", err)
	}
}

type lockedText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedText) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *lockedText) await(t *testing.T, text string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if !strings.Contains(l.String(), text) {
			return fmt.Errorf("no %q in:\n%s", text, l.String())
		}
		return nil
	})
}
