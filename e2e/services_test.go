package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"dea/internal/api"
	"dea/internal/testbed"
)

// awaitSeen runs a command until its output has the text.
func (d developer) awaitSeen(text string, args ...string) (output string) {
	d.t.Helper()
	testbed.Eventually(d.t, func() error {
		if output = d.runs(args...).Stdout; !strings.Contains(output, text) {
			return fmt.Errorf("dea %q has no %q:\n%s", args, text, output)
		}
		return nil
	})
	return output
}

// startPostgres makes a cluster as Debian's package does, with its files in the test's own /run. It returns a way to
// run statements as the administrator.
func startPostgres(t *testing.T) func(sql string) {
	shell := func(script, input string) {
		t.Helper()
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir, cmd.Stdin, cmd.Env = "/", strings.NewReader(input), append(os.Environ(), "PG_CLUSTER_CONF_ROOT=/run/pg/etc", "LC_ALL=C.UTF-8")
		if outcome := testbed.Finish(t, cmd); outcome.Status != 0 {
			t.Fatalf("%s: %+v", script, outcome)
		}
	}
	shell(`install -d -o postgres /run/pg /run/pg/etc /run/postgresql
		pg_createcluster --datadir /run/pg/data --logfile /run/pg/log --start "$(ls /usr/lib/postgresql | sort -V | tail -1)" main`, "")
	return func(sql string) { shell("setpriv --reuid postgres psql -v ON_ERROR_STOP=1", sql) }
}

// asLimited is the developer with a token for one app.
func (d developer) asLimited(app string, status int, args ...string) testbed.Outcome {
	d.t.Helper()
	config := filepath.Join(d.DataDir, app+"-client.json")
	if _, err := os.Stat(config); err != nil {
		text, _ := json.Marshal(api.Config{API: "http://127.0.0.1:8070", Token: strings.TrimSpace(d.runs("token", "create", "for-"+app, "--app", app).Stdout)})
		testbed.Must(d.t, os.WriteFile(config, text, 0o600))
	}
	cmd := d.Command(args...)
	cmd.Dir, cmd.Env = d.dir, append(cmd.Env, "DEA_CONFIG="+config)
	outcome := testbed.Finish(d.t, cmd)
	if outcome.Status != status {
		d.t.Fatalf("with a token for %s, dea %q gave %+v", app, args, outcome)
	}
	return outcome
}

func TestAnAppWithAWorkerAndPostgreSQL(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		sql := startPostgres(t)
		sql("CREATE USER jobs PASSWORD 'first/secret'; CREATE DATABASE jobs OWNER jobs;")
		d.dir = t.TempDir()
		testbed.Must(t, os.CopyFS(d.dir, os.DirFS(stagerExample("postgres"))))
		// The driver is Debian's, so that nothing is downloaded.
		d.save("requirements.txt", "", 0o644)
		d.save(".profile", "export PYTHONPATH=/usr/lib/python3/dist-packages\n", 0o644)
		doesAJob := func(text string) {
			t.Helper()
			testbed.Page(t, "http://jobs.localhost:8080", text)
			testbed.Eventually(t, func() error {
				if page := testbed.Page(t, "http://jobs.localhost:8080", ""); !strings.Contains(page, strings.ToUpper(text)) {
					return fmt.Errorf("the jobs are %q", page)
				}
				return nil
			})
		}

		d.sees(d.fails(1, "push"), `no service "jobs-db".*dea service create`)
		said := d.typing("postgres://jobs:first/secret@localhost/jobs", 1, "service", "create", "jobs-db").Stderr
		d.sees(said, "%2F")
		d.typing("\ufeffpostgres://jobs:first%2Fsecret@localhost/jobs\r\n", 0, "service", "create", "jobs-db")
		pushed := d.runs("push").Stderr
		d.sees(pushed, "^The schema is up to date$", "web:1/1 worker:1/1")
		doesAJob("one job")
		d.gets(d.runs("run", "jobs", "--", "printenv", "VCAP_SERVICES").Stdout,
			`{"user-provided":[{"name":"jobs-db","label":"user-provided","tags":[],"credentials":{"uri":"postgres://jobs:first%2Fsecret@host.dea.internal/jobs"}}]}`+"\n")
		d.sees(d.runs("run", "jobs", "--", "python", "migrate.py").Stdout, "up to date")
		d.sees(d.runs("service", "list").Stdout, `^jobs-db +127.0.0.1:5432 .* jobs$`)
		d.sees(d.fails(1, "service", "delete", "jobs-db"), "dea service unbind jobs jobs-db")

		sql("ALTER USER jobs PASSWORD 'second-secret'")
		d.save("new.json", `{"uri": "postgresql://jobs:second-secret@127.0.0.1:5432/jobs"}`, 0o600)
		said += d.runs("service", "update", "jobs-db", "--file", "new.json").Stderr
		testbed.Must(t, os.Remove(filepath.Join(d.dir, "new.json")))
		d.runs("rollback", "jobs") // which keeps the new password
		doesAJob("another")
		d.sees(d.runs("service", "bind", "jobs", "jobs-db").Stderr, "already bound")

		// The app cannot start without it, so it stays bound while the app serves.
		d.sees(d.fails(1, "service", "unbind", "jobs", "jobs-db"), "DATABASE_URL", "still bound")
		doesAJob("a third")
		d.runs("stop", "jobs")
		d.runs("service", "unbind", "jobs", "jobs-db")
		d.runs("rollback", "jobs")
		d.sees(d.asLimited("jobs", 1, "push").Stderr, "only an operator's may bind")
		d.gets(d.asLimited("jobs", 0, "service", "list", "--json").Stdout, "[]\n")
		d.sees(d.asLimited("jobs", 1, "run", "jobs", "--", "bash", "-c", "echo $VCAP_SERVICES >&2; : </dev/tcp/host.dea.internal/5432").Stderr, `^\{\}$`, "refused")
		d.runs("service", "delete", "jobs-db")

		said += pushed + d.Log() + d.runs("events", "jobs").Stdout + d.runs("logs", "jobs").Stdout + d.runs("releases", "jobs", "--json").Stdout
		for _, secret := range []string{"Fsecret", "/secret@", "second-secret"} {
			if strings.Contains(said, secret) {
				t.Errorf("%q was shown:\n%s", secret, said)
			}
		}
	})
}

func TestAnOperatorOpensAddresses(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		testbed.Must(t, exec.Command("ip", "address", "add", "10.9.8.7/32", "dev", "lo").Run())
		for _, address := range []string{"10.9.8.7:7000", "127.0.0.1:7001", "127.0.0.1:7002"} {
			listener, err := net.Listen("tcp", address)
			testbed.Must(t, err)
			defer listener.Close()
			go func() {
				for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
					go io.Copy(conn, conn) //nolint:errcheck // it ends with the test
				}
			}()
		}
		calls := func(address string) string {
			return d.inside("shop", "exec 2>/dev/null; if : </dev/tcp/"+address+"; then printf open; else printf closed; fi")
		}
		d.sees(d.typing(`{"host": "localhost:7002"}`, 0, "service", "create", "portless").Stderr, "opens no private address")
		d.runs("service", "delete", "portless")
		d.typing("redis://localhost:7002", 0, "service", "create", "cache", "--variable", "REDIS_URL")
		d.save("manifest.yml", "applications:\n- {name: shop, memory: 64M, services: [cache], buildpack: ./pack}\n", 0o644)
		d.save("pack/bin/detect", "#!/bin/sh\n", 0o755)
		d.save("pack/bin/compile", "#!/bin/bash\n: </dev/tcp/host.dea.internal/7002 && echo \"built with $REDIS_URL\"\n[ -z \"$MIRROR\" ] || : </dev/tcp/10.9.8.7/7000\n", 0o755)
		d.sees(d.runs("push").Stderr, "built with redis://host.dea.internal:7002")

		d.gets(calls("10.9.8.7/7000"), "closed")
		const opener = "dea egress allow shop --address 10.9.8.7:7000"
		d.awaitSeen(opener, "logs", "shop")
		d.sees(d.runs("app", "shop").Stdout, opener)
		d.runs("env", "set", "shop", "MIRROR=yes")
		d.sees(d.fails(1, "push"), "dea egress allow APP --address 10.9.8.7:7000")
		d.sees(d.asLimited("shop", 1, strings.Fields(opener)[1:]...).Stderr, "only an operator's")
		d.runs(strings.Fields(opener)[1:]...)
		d.gets(calls("10.9.8.7/7000"), "open")
		d.gets(calls("10.9.8.7/7003"), "closed")
		if shown := d.awaitSeen("10.9.8.7:7003", "app", "shop"); strings.Contains(shown, opener) {
			t.Errorf("an address that is open is still warned of:\n%s", shown)
		}
		d.asLimited("shop", 0, "push")
		d.gets(calls("10.9.8.7/7000")+calls("host.dea.internal/7002")+calls("host.dea.internal/7001"), "openopenclosed")

		d.sees(d.fails(1, "egress", "allow", "shop", "--address", "localhost:8070"), "platform's own ports")
		d.sees(d.fails(1, "egress", "allow", "shop", "--address", "localhost:4222"), "platform's own ports")
		d.sees(d.fails(1, "egress", "allow", "shop", "--address", "169.254.7.0/24"), "link-local")
		d.sees(d.fails(1, "egress", "allow", "shop", "--address", "db.test:5432"), "use dea service")
		d.runs("egress", "allow", "shop", "--address", "localhost")
		d.gets(calls("host.dea.internal/7001")+calls("host.dea.internal/8070")+calls("host.dea.internal/4222"), "openclosedclosed")
		d.sees(d.runs("egress", "list").Stdout, `^shop +10.9.8.7:7000$`, `^shop +127.0.0.1$`, `^shop +127.0.0.1:7002 \(service cache\)$`)

		// Taking a rule back ends its connections, and no others.
		const talk = `exec 3<>/dev/tcp/host.dea.internal/7001 4<>/dev/tcp/host.dea.internal/7002; echo ready
			until [ -e denied ]; do sleep 0.02; done
			for fd in 3 4; do echo kept >&$fd; read -r -u $fd answer 2>/dev/null; echo "${answer:-cut}"; done`
		cmd, rest, _ := d.begins("exec", "shop", "--", "bash", "-c", talk)
		d.runs("egress", "deny", "shop", "--address", "127.0.0.1")
		d.inside("shop", "touch denied")
		answers, _ := io.ReadAll(rest)
		d.ends(cmd, 0)
		d.gets(string(answers), "cut\nkept\n")

		d.End(syscall.SIGUSR1)
		d.Boot()
		d.awaitSeen("RUNNING", "app", "shop")
		d.runs("egress", "deny", "shop", "--address", "10.9.8.7:7000")
		d.gets(calls("10.9.8.7/7000")+calls("host.dea.internal/7002"), "closedopen")
		d.sees(d.runs("service", "list").Stdout, `^cache +127.0.0.1:7002 +REDIS_URL .* shop$`)
	})
}
