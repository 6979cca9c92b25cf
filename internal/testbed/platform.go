package testbed

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Platform is the built dea up on its default ports, and its client. It needs Isolated.
type Platform struct {
	*Daemon
	DataDir string
	t       testing.TB
	args    []string
}

// StartPlatform runs dea up with a small pool. The settings are further lines of dea.yml, and the flags are added.
func StartPlatform(t testing.TB, settings string, flags ...string) *Platform {
	t.Helper()
	if !strings.Contains(settings, "pool_size") {
		settings += "\npool_size: 3\n"
	}
	file := filepath.Join(t.TempDir(), "dea.yml")
	Must(t, os.WriteFile(file, []byte(settings), 0o600))
	p := &Platform{t: t, DataDir: t.TempDir()}
	p.args = append([]string{"up", "--data", p.DataDir, "--config", file}, flags...)
	p.Boot()
	return p
}

// Boot runs dea up, or runs it again after it has ended.
func (p *Platform) Boot() {
	p.t.Helper()
	p.Daemon = StartDaemon(p.t, p.args...)
}

// Command is a client command, not yet started.
func (p *Platform) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(Binary(p.t, "dea"), args...)
	cmd.Env = append(os.Environ(), "DEA_CONFIG="+filepath.Join(p.DataDir, "client.json"))
	return cmd
}

// Outcome is how a command ended.
type Outcome struct {
	Stdout, Stderr string
	Status         int
}

// Try runs a client command, which may fail.
func (p *Platform) Try(args ...string) Outcome {
	p.t.Helper()
	return Finish(p.t, p.Command(args...))
}

// Finish runs any command to its end.
func Finish(t testing.TB, cmd *exec.Cmd) Outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		Must(t, err)
	}
	return Outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Dea runs a client command that must succeed, and returns its standard output.
func (p *Platform) Dea(args ...string) string {
	p.t.Helper()
	outcome := p.Try(args...)
	if outcome.Status != 0 {
		p.t.Fatalf("dea %s exited with %d:\n%s%s", strings.Join(args, " "), outcome.Status, outcome.Stdout, outcome.Stderr)
	}
	return outcome.Stdout
}

// Folder writes files to a new folder. One that begins with #! is executable.
func Folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		mode := os.FileMode(0o644)
		if strings.HasPrefix(content, "#!") {
			mode = 0o755
		}
		Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), mode))
	}
	return dir
}

// Browser finds *.localhost on loopback, as curl and browsers do, and keeps no connection open.
var Browser = &http.Client{Timeout: Patience, Transport: &http.Transport{
	DisableKeepAlives:     true,
	ExpectContinueTimeout: Patience,
	DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		if host, port, _ := net.SplitHostPort(addr); strings.HasSuffix(host, ".localhost") {
			addr = net.JoinHostPort("127.0.0.1", port)
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	},
}}

// Fetch makes a GET, or a POST if there is a body, and returns the status and the answer.
func Fetch(url, body string) (int, string, error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	response, err := Browser.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return response.StatusCode, string(answer), err
}

// Page is Fetch for a request that must get 200.
func Page(t testing.TB, url, body string) string {
	t.Helper()
	status, answer, err := Fetch(url, body)
	if err != nil || status != http.StatusOK {
		t.Fatalf("%s answered %d %.200q (%v)", url, status, answer, err)
	}
	return answer
}
