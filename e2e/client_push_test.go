package e2e

import (
	"archive/zip"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"dea/internal/api"
	"dea/internal/testbed"
)

func TestClientPushesAManifest(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		const hostile = "$3 `id` \"double\" 'single'\nsecond line\\n\r\n"
		d.save("manifest.yml", strings.ReplaceAll("\ufeff"+`defaults: &defaults
  memory: 1.5G
  env:
    MAX: 128000000
    ODD: ((odd))
    PASSWORD: ((db.password))
applications:
- name: one
  <<: *defaults
  sidecars: [db]
  routes:
  - route: first
  health-check-type: http
  health-check-http-endpoint: /up
  processes:
  - {type: worker, command: sleep 1000, instances: 1, memory: 1536mb}
- name: two
  <<: *defaults
  memory: 64M
`, "\n", "\r\n"), 0o644)
		d.save("secrets.yml", "db: {password: hunter2}\n", 0o600)
		d.save(".profile.d/a.sh", "export ORDER=a\r\n", 0o644)
		d.save(".profile", "\ufeffORDER=$ORDER,profile\r\n", 0o644)
		d.sees(d.fails(1, "push"), `no value for \(\(db.password\)\) on line 6, \(\(odd\)\) on line 5`)

		pushed := d.runs("push", "--vars-file", "secrets.yml", "--var", "odd="+hostile)
		d.gets(pushed.Stdout, "http://first.localhost:8080\nhttp://two.localhost:8080\n")
		d.sees(pushed.Stderr, `manifest.yml line 10: "sidecars" is ignored`, `^-----> `)
		d.gets(d.inside("first", `echo $MAX $MEMORY_LIMIT $PASSWORD $ORDER; ls`), "128000000 1536m hunter2 a,profile\nProcfile\nprobe.pl\n")
		d.gets(d.inside("two", `echo $MAX $MEMORY_LIMIT; printf %s "$ODD"`), "128000000 64m\n"+hostile)
		d.sees(d.runs("env", "list", "one").Stdout, "^MAX=128000000$")
		d.sees(d.runs("app", "one").Stdout, `^web +1/1 +1.5G +1G +http /up `, `^worker +1/1 +1.5G `)
		d.sees(d.runs("logs", "one").Stdout, "GET /up$")

		d.runs("env", "set", "two", "ODD=set "+hostile)
		d.gets(d.inside("two", `printf %s "$ODD"`), "set "+hostile)
		d.gets(clientJSON[map[string]string](d, "env", "list", "two")["ODD"], "set "+hostile)
	})
}

func TestClientSendsFilesAsTheyAre(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		d.save("node_modules/x/cli.js", "#!/bin/sh\necho ran\n", 0o750)
		d.save("caf\xe9 \n.txt", "", 0o600)
		d.save("node_modules/.bin/.DS_Store", "junk", 0o644)
		testbed.Must(t, os.Symlink("../x/cli.js", d.dir+"/node_modules/.bin/x"))
		testbed.Must(t, os.Mkdir(d.dir+"/empty", 0o755))
		buildpack := testbed.Folder(t, map[string]string{
			"manifest.yml": "kept",
			"bin/compile":  "#!/bin/sh\necho \"$(cat manifest.yml) $(readlink $1/node_modules/.bin/x) cached:$(ls $2).\"; touch $2/c",
		})
		tgz := filepath.Join(t.TempDir(), "app.tgz")
		testbed.Must(t, exec.Command("tar", "-czf", tgz, "-C", d.dir, ".").Run())
		const list = `find . -mindepth 1 -printf '%P %y %m %l\n' | LC_ALL=C sort; node_modules/.bin/x`
		const want = ".txt f 600 \nProcfile f 644 \ncaf\xe9 \nempty d 755 \nnode_modules d 755 \nnode_modules/.bin d 755 \n" +
			"node_modules/.bin/x l 777 ../x/cli.js\nnode_modules/x d 755 \nnode_modules/x/cli.js f 750 \nprobe.pl f 755 \nran\n"

		d.sees(d.runs("push", "a", "-b", buildpack).Stderr, "Uploading 5 changed files", `kept \.\./x/cli\.js cached:\.$`)
		d.gets(d.inside("a", list), want)
		d.sees(d.runs("push", "a", "-p", tgz, "-b", buildpack).Stderr, "Nothing to upload", `cached:c\.$`)
		d.gets(d.inside("a", list), want)

		d.runs("cache", "clear", "a")
		d.save("node_modules/x/cli.js", "#!/bin/sh\necho new\n", 0o750)
		d.sees(d.onTerminal("push a"), `Uploading 1 changed file \(19B\)`, `\[={30}\] 100% 19B`, `cached:\.\r$`)
		d.gets(d.inside("a", "node_modules/.bin/x"), "new\n")

		d.save("mybinary", testbed.ProbeApp, 0o755)
		d.save("src/mybinary", "", 0o644)
		d.save(".cfignore", "/*\r\n!/mybinary\r\n", 0o644)
		d.runs("push", "b")
		d.gets(d.inside("b", "find . -mindepth 1"), "./mybinary\n")

		jar, err := os.Create(filepath.Join(t.TempDir(), "app.jar"))
		testbed.Must(t, err)
		zipped := zip.NewWriter(jar)
		testbed.Must(t, errors.Join(zipped.AddFS(os.DirFS(helloExample)), zipped.Close(), jar.Close()))
		d.gets(testbed.Page(t, strings.TrimSpace(d.runs("push", "c", "-p", jar.Name()).Stdout), ""), "Hello from instance 0\n")
	})
}

func TestClientExplainsAFailedPush(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		d.runs("push", "shop")
		serving := d.inside("shop", "")
		broken := testbed.Folder(t, map[string]string{"bin/compile": "#!/bin/sh\nprintf '\\033]0;title\\007no compiler\\n' >&2; exit 7"})
		d.sees(d.fails(1, "push", "shop", "-b", broken), `\\x1b\]0;title\\ano compiler$`, `^dea: the build failed: .*7`)
		d.sees(d.fails(1, "push", "shop", "-c", `printf 'no\033c database\n' >&2; exit 3`),
			`^dea: .*status 3; release 1 is still serving\nIts last log lines:\n  no\\x1bc database$`)
		d.save("Procfile", "web: perl probe.pl\nrelease: echo migration failed; exit 4\n", 0o644)
		d.sees(d.fails(1, "push", "shop"), `^migration failed$`, `^dea: the release process failed: .*4`)
		d.gets(d.inside("shop", ""), serving)

		d.save("Procfile", "web: sleep 1000\n", 0o644)
		d.sees(d.fails(1, "push", "worker", "--no-route", "-t", "1"), "push a worker with -u process")
		d.gets(d.runs("push", "worker", "--no-route", "-u", "process").Stdout, "")

		d.save("manifest.yml", "applications:\n- {name: bad, command: exit 1}\n- {name: next}\n", 0o644)
		d.sees(d.fails(1, "push"), "next was not pushed, because bad failed")
		if apps := clientJSON[[]api.App](d, "apps"); len(apps) != 3 {
			t.Errorf("got %d apps, not shop, worker and bad", len(apps))
		}
	})
}

func TestClientPushWaitsForAnAnswer(t *testing.T) {
	asDeveloper(t, "", func(t *testing.T, d developer) {
		d.runs("push", "late", "-u", "process", "-c", "perl probe.pl 1")
		d.gets(d.inside("late", "echo up"), "up\n")
		const mute = `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => $ENV{PORT}, Listen => 9); close $s->accept while 1'`
		d.sees(d.fails(1, "push", "mute", "-c", mute), "does not answer at http://mute.localhost:8080: .*502")
	})
}
