package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"dea/internal/api"
	"dea/internal/testbed"
)

// developer is at a shell, in a folder that holds the probe app.
type developer struct {
	*testbed.Platform
	t   *testing.T
	dir string
}

func asDeveloper(t *testing.T, settings string, body func(t *testing.T, d developer)) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		dir := testbed.Folder(t, map[string]string{"probe.pl": testbed.ProbeApp, "Procfile": "web: perl probe.pl\n"})
		body(t, developer{testbed.StartPlatform(t, settings), t, dir})
	})
}

func (d developer) save(name, text string, mode os.FileMode) {
	d.t.Helper()
	path := filepath.Join(d.dir, name)
	testbed.Must(d.t, os.MkdirAll(filepath.Dir(path), 0o755))
	testbed.Must(d.t, os.WriteFile(path, []byte(text), mode))
}

// typing runs a command with that standard input, and checks its exit status.
func (d developer) typing(input string, status int, args ...string) testbed.Outcome {
	d.t.Helper()
	cmd := d.Command(args...)
	cmd.Dir, cmd.Stdin = d.dir, strings.NewReader(input)
	outcome := testbed.Finish(d.t, cmd)
	if outcome.Status != status {
		d.t.Fatalf("dea %q exited with %d, not %d:\n%s%s", args, outcome.Status, status, outcome.Stdout, outcome.Stderr)
	}
	return outcome
}

func (d developer) runs(args ...string) testbed.Outcome {
	d.t.Helper()
	return d.typing("", 0, args...)
}

// fails returns what the command said on standard error, which must be all that it said.
func (d developer) fails(status int, args ...string) string {
	d.t.Helper()
	outcome := d.typing("", status, args...)
	if outcome.Stdout != "" {
		d.t.Errorf("dea %q failed, yet printed %q", args, outcome.Stdout)
	}
	return outcome.Stderr
}

func (d developer) sees(text string, patterns ...string) {
	d.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			d.t.Errorf("no %q in:\n%.4000s", pattern, text)
		}
	}
}

func (d developer) gets(got, want string) {
	d.t.Helper()
	if got != want {
		d.t.Errorf("got %.2000q, want %.2000q", got, want)
	}
}

// inside runs a script in an instance of the probe app.
func (d developer) inside(app, script string) string {
	d.t.Helper()
	return testbed.Page(d.t, "http://"+app+".localhost:8080", script)
}

func clientJSON[T any](d developer, args ...string) (result T) {
	d.t.Helper()
	testbed.Must(d.t, json.Unmarshal([]byte(d.runs(append(args, "--json")...).Stdout), &result))
	return result
}

func TestClientChangesAnApp(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		d.gets(d.runs("apps", "--json").Stdout, "[]\n")
		d.save("Procfile", "web: perl probe.pl\nworker: sleep 1000\n", 0o644)
		d.gets(d.runs("push", "shop", "-m", "64M").Stdout, "http://shop.localhost:8080\n")

		d.runs("scale", "shop", "-i", "2")
		d.sees(d.runs("scale", "shop", "--process", "worker", "-i", "1", "-m", "32M", "-k", "100M").Stderr, "web:2/2 worker:1/1")
		d.sees(d.runs("scale", "shop").Stdout, `^worker +1/1 +32M +100M +process +sleep 1000$`)
		d.sees(d.runs("apps").Stdout, `^shop +running +web:2/2 worker:1/1 +http://shop.localhost:8080$`)
		d.sees(d.runs("app", "shop").Stdout, `^web\.1 +\w{8} +RUNNING .*% `, `^worker\.0 `)
		d.sees(d.runs("app", "shop", "--json").Stdout,
			`"name": "shop"`, `"routes": \[\s+"shop.localhost"`, `"id": "\w+",\s+"process": "web",\s+"index": 1,\s+"state": "RUNNING",\s+"node": "\w`, `"exit_description": ""`)
		nodes := clientJSON[[]api.Node](d, "nodes")
		d.sees(d.runs("nodes").Stdout, " "+nodes[0].ID[:8]+" +ready .* 127.0.0.1 .* host ")

		d.runs("env", "set", "shop", "A=1", "B=x=y")
		d.typing("line 1\nline 2\n", 0, "env", "set", "shop", "KEY", "--stdin")
		d.gets(d.runs("env", "list", "shop").Stdout, "A=1\nB=x=y\nKEY=line 1\\nline 2\n")
		d.runs("env", "unset", "shop", "A", "KEY")
		d.gets(d.inside("shop", `echo "$A,$B,$KEY"`), ",x=y,\n")
		d.runs("rollback", "shop")
		d.gets(d.inside("shop", `echo "$A,$KEY"`), "1,line 1\nline 2\n")
		d.runs("rollback", "shop", "2")
		d.gets(d.inside("shop", `echo "$A,$B"`), ",\n")
		d.sees(d.runs("releases", "shop").Stdout, `^1 +superseded .* binary@\w{8} +push$`, `^7 +current .*rollback to 2$`)
		d.sees(d.runs("events", "shop").Stdout, "scaled from 1 to 2")
		if len(clientJSON[[]api.Release](d, "releases", "shop")) != 7 || len(clientJSON[[]api.Event](d, "events", "shop")) < 7 {
			t.Error("--json leaves out releases or events")
		}

		d.gets(d.runs("route", "add", "shop", "store").Stdout, "http://store.localhost:8080\n")
		d.gets(d.inside("store", "echo here"), "here\n")
		d.runs("route", "add", "--address", "127.0.0.1:3000", "outside")
		d.sees(d.runs("routes").Stdout, `^outside.localhost +127.0.0.1:3000 `, `^store.localhost +shop `)
		d.runs("route", "remove", "store")
		if status, _, _ := testbed.Fetch("http://store.localhost:8080", ""); status != http.StatusNotFound || len(clientJSON[[]api.Route](d, "routes")) != 2 {
			t.Errorf("a removed route is listed, or answers %d", status)
		}

		before := clientJSON[api.App](d, "app", "shop").Instances[0].ID
		d.runs("restart", "shop")
		if clientJSON[api.App](d, "app", "shop").Instances[0].ID == before {
			t.Error("restart kept an instance")
		}
		d.sees(d.runs("stop", "shop").Stderr, "shop is stopped")
		if status, _, _ := testbed.Fetch("http://shop.localhost:8080", ""); status == http.StatusOK {
			t.Error("a stopped app answers")
		}
		d.runs("start", "shop")
		d.gets(d.inside("shop", "echo up"), "up\n")

		d.sees(d.fails(1, "delete", "shop"), "was not deleted")
		d.typing("n\n", 1, "delete", "shop")
		d.typing("y\n", 0, "delete", "shop")
		d.sees(d.fails(1, "delete", "shop", "-f"), `no app "shop"`)
	})
}

func TestClientReadsFiles(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		const content = "\x00\xff\x1b]0;title\a\r\n"
		d.save("odd & name?.bin", content, 0o644)
		d.runs("push", "shop", "-i", "2")
		d.sees(d.runs("files", "shop").Stdout, `^app/ `, `^logs/ `)
		d.gets(d.runs("files", "shop", "/home/vcap/app/odd & name?.bin").Stdout, content)
		d.gets(d.onTerminal("files shop 'app/odd & name?.bin'"), `\x00\xff\x1b]0;title\a`+"\r\n")
		d.gets(testbed.Page(t, strings.TrimSpace(d.runs("files", "shop", "app/Procfile", "--url").Stdout), ""), "web: perl probe.pl\n")

		index := d.inside("shop", "echo mine >note; echo -n $CF_INSTANCE_INDEX")
		other := map[string]string{"0": "1", "1": "0"}[index]
		d.gets(d.runs("files", "shop", "app/note", "-i", index).Stdout, "mine\n")
		if refusal := d.fails(1, "files", "shop", "app/note", "-i", other); !strings.Contains(refusal, "not found") || strings.Contains(refusal, "hmac") {
			t.Errorf("a missing file: %s", refusal)
		}
		d.sees(d.fails(1, "files", "shop", "-i", "2"), "no instance web.2")

		d.fails(1, "push", "shop", "-i", "1", "-c", "echo evidence >left; exit 1")
		crashed := clientJSON[api.App](d, "app", "shop").Crashes[0].ID
		d.gets(d.runs("files", "shop", "app/left", "--instance", crashed[:8]).Stdout, "evidence\n")
	})
}

// onTerminal gives what a shell command line of dea shows on a terminal.
func (d developer) onTerminal(commandLine string) string {
	d.t.Helper()
	cmd := d.Command()
	cmd.Args = []string{"script", "--quiet", "--return", "--command", "'" + cmd.Path + "' " + commandLine, os.DevNull}
	cmd.Path, cmd.Dir = "/usr/bin/script", d.dir
	outcome := testbed.Finish(d.t, cmd)
	if outcome.Status != 0 {
		d.t.Fatalf("dea %s exited with %d:\n%s%s", commandLine, outcome.Status, outcome.Stdout, outcome.Stderr)
	}
	return outcome.Stdout
}

func TestClientSaysWhatIsWrong(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		for commandLine, want := range map[string]string{
			"app": "APP is missing", "logs a b": "too many arguments", "push": "needs a name", "push a -m 512": "with a unit",
			"env set a KEY s3cret": "variable 1 is not NAME=VALUE", "rollback a last": "not a release's number",
			"push .": "is a path", "route add a": "ROUTE is missing", "env": "a subcommand is needed", "logs a -n -1": "from 0 to 100000",
		} {
			d.sees(d.fails(2, strings.Fields(commandLine)...), want, "--help")
		}
		for _, command := range []string{"app", "logs", "logs -f", "files", "start", "stop", "events", "env list", "cache clear"} {
			d.sees(d.fails(1, append(strings.Fields(command), "ghost")...), `no app "ghost"; dea apps lists them`)
		}

		config, err := os.ReadFile(filepath.Join(d.DataDir, "client.json"))
		testbed.Must(t, err)
		withConfig := func(files map[string]string) testbed.Outcome {
			cmd := d.Command("apps")
			cmd.Env = append(cmd.Env, "DEA_CONFIG=", "XDG_CONFIG_HOME="+testbed.Folder(t, files))
			return testbed.Finish(t, cmd)
		}
		d.sees(withConfig(map[string]string{"dea/client.json": "\ufeff" + string(config)}).Stdout, "^NAME")
		d.sees(withConfig(nil).Stderr, "does not exist; start a platform with dea up")
		d.sees(withConfig(map[string]string{"dea/client.json": "{"}).Stderr, "read .*client.json")
		d.sees(withConfig(map[string]string{"dea/client.json": `{"api": "http://127.0.0.1:8070", "token": "old"}`}).Stderr, "token")
		d.End(syscall.SIGTERM)
		d.sees(d.fails(1, "apps"), "check that dea up is running")
	})
}
