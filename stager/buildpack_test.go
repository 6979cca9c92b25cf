package stager

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dea/buildpacks"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestProcfileApp(t *testing.T) {
	inRig(t, nil, func(t *testing.T, r *rig) {
		app := files{
			"Procfile":            "web:bin/x one\r\nworker: sleep 1\r\n",
			"node_modules/cli.js": "#!/bin/sh\necho ran $1 from $(readlink bin/x)",
			"bin/x":               "-> ../node_modules/cli.js",
		}
		for format, archive := range map[string][]byte{"zip": app.zip(t), "tgz": app.tgz(t)} {
			request := r.request(nil)
			request.PackageURL = r.blobs.put(format, archive)
			built := r.mustStage(request)
			want := map[string]string{"web": "bin/x one", "worker": "sleep 1"}
			if !maps.Equal(built.Reply.Procfile, want) || !maps.Equal(built.Reply.Processes, want) || *built.Reply.DetectedBuildpack != "Binary" {
				t.Errorf("%s: %+v", format, built.Reply)
			}
			r.wantOutput(built, "ran one from ../node_modules/cli.js")

			// What was uploaded is what the node holds, in Diego's layout, with no script to slow its start.
			uploaded := r.blobs.get(request.UploadURL)
			if got := topLevel(t, uploaded); got != "app deps logs profile.d staging_info.yml tmp" {
				t.Errorf("the droplet holds %s", got)
			}
			scripts, err := os.ReadDir(filepath.Join(built.Droplet.Dir, "profile.d"))
			if sha1Of(uploaded) != *built.Reply.SHA1 || built.Droplet.Platform != r.stack.Platform || len(scripts) > 0 || err != nil {
				t.Errorf("droplet %+v, scripts %v, %v", built.Droplet, scripts, err)
			}
			if r.blobs.get(request.CacheUploadURL) != nil {
				t.Error("an empty cache was uploaded")
			}
		}
	})
}

func TestStartCommand(t *testing.T) {
	inRig(t, nil, func(t *testing.T, r *rig) {
		defaults := files{"bin/compile": "#!/bin/sh", "bin/release": "#!/bin/sh\necho 'default_process_types: {web: default, console: irb}'"}
		request := r.request(files{"Procfile": "web: mine"}, defaults)
		request.Properties.Meta.Command = "given"
		reply := r.mustStage(request).Reply
		if *reply.StartCommand != "given" || reply.DetectedBuildpack != nil ||
			!maps.Equal(reply.Procfile, map[string]string{"web": "mine"}) ||
			!maps.Equal(reply.Processes, map[string]string{"web": "mine", "console": "irb"}) {
			t.Errorf("%+v", reply)
		}

		r.wantOutput(r.mustStage(r.request(files{"mybinary": "#!/bin/sh\necho alone"})), "alone")

		reply = r.mustStage(r.request(files{"Procfile": "worker: work"})).Reply
		if reply.StartCommand != nil || !strings.Contains(*reply.Log, "no web command") {
			t.Errorf("%+v", reply)
		}
	})
}

func TestHerokuAPI(t *testing.T) {
	inRig(t, nil, func(t *testing.T, r *rig) {
		const awkward = "$3 `id` \"a\" 'b'\nsecond line\n"
		first := files{"own-file": "own", "bin/compile": `#!/bin/bash
			set -e
			[[ $# == 3 && /app -ef $1 && /home/vcap/app -ef $1 && $(id -un) == vcap ]]
			cp "$3/AWKWARD" "$1/from-file"
			printf %s "$AWKWARD" >"$1/from-env"
			echo "$STACK $CF_STACK $(cat own-file) $(cat "$3/PATH") $(cat "$3/DATABASE_URL")" >"$1/facts"
			echo secret >"$HOME/.netrc"; mktemp -d
			mkdir "$1/.profile.d"; echo 'export GREETING=hello' >"$1/.profile.d/a.sh"
			echo 'export FROM_FIRST=exported' >export
			echo to stdout; echo to stderr >&2`,
			"bin/release": "#!/bin/sh\nexit 1"}
		second := files{
			"bin/detect":  "#!/bin/sh\nexit 1", // a named buildpack is not asked
			"bin/compile": "#!/bin/sh\necho $FROM_FIRST >$1/second",
			"bin/release": `#!/bin/sh
printf '%s\n' --- 'addons: []' 'config_vars:' "  OLD: it's \$1" 'default_process_types:' '  web: echo $GREETING $OLD $(cat second facts)'`,
		}
		request := r.request(files{"a": "a"}, first, second)
		request.Properties.Env = []string{"AWKWARD=" + awkward, "PATH=/nowhere", "../escape=1"}
		request.Properties.Services = []protocol.Service{{Name: "db", Label: "pg", Credentials: []byte(`{"uri":"postgres://db/x"}`)}}
		built := r.mustStage(request)
		r.wantOutput(built, fmt.Sprintf("hello it's $1 exported %s %s own /nowhere postgres://db/x", r.stack.HerokuStack, r.stack.CFStack))
		for _, name := range []string{"from-file", "from-env"} {
			if got := built.file(t, "app/"+name); got != awkward {
				t.Errorf("%s: %q", name, got)
			}
		}
		wantAll(t, *built.Reply.Log, "to stdout\n", "to stderr\n")
		if got := topLevel(t, r.blobs.get(request.UploadURL)); strings.Contains(got, ".netrc") {
			t.Errorf("the droplet holds %s", got)
		}
	})
}

// Real buildpacks hand over to scripts in the app, write the Procfile, and have a release script that is absent,
// silent or empty.
func TestHabitsOfRealBuildpacks(t *testing.T) {
	inRig(t, nil, func(t *testing.T, r *rig) {
		app := files{"bin/compile": "#!/bin/sh\ncp $1/$(cat $3/PROCFILE) $1/Procfile", "api/Procfile": "web: echo api", "Procfile": "not valid"}
		for _, release := range []string{"", "#!/bin/sh", "#!/bin/sh\necho '--- {}'", "echo 'default_process_types: {web: exit 1}' # no #! line"} {
			buildpack := files{"bin/compile": "#! /bin/sh\nexec \"$1\"/bin/compile \"$@\""}
			if release != "" {
				buildpack["bin/release"] = release
			}
			request := r.request(app, buildpack)
			request.Properties.Env = []string{"PROCFILE=api/Procfile"}
			r.wantOutput(r.mustStage(request), "api")
		}

		// One for monorepos puts a subfolder in the app's place.
		request := r.request(files{"api/server": "#!/bin/sh\necho moved"}, files{"bin/compile": "#!/bin/sh\nmv $1/api $1.new; rm -r $1; mv $1.new $1"})
		request.Properties.Buildpacks = append(request.Properties.Buildpacks, "binary")
		r.wantOutput(r.mustStage(request), "moved")

		// Heroku's for Node.js: a runtime from a file: URL, /dev/stdout, process substitution, and a start through /app.
		request = r.request(files{"Procfile": "web: runtime", "runtime.tgz": string(files{"bin/runtime": "#!/bin/sh\necho $0"}.tgz(t))}, files{"bin/compile": `#!/bin/bash
			set -euo pipefail
			mkdir -p "$1/.heroku" "$1/.profile.d"
			tar xzf <(curl -sS "$(<"$3/BINARY_URL")") -C "$1/.heroku"
			echo 'PATH=/app/.heroku/bin:$PATH' >"$1/.profile.d/runtime.sh"
			echo installed >/dev/stdout; echo warned | tee /dev/stderr >/dev/null`})
		request.Properties.Env = []string{"BINARY_URL=file:///app/runtime.tgz"}
		built := r.mustStage(request)
		r.wantOutput(built, "/app/.heroku/bin/runtime")
		wantAll(t, *built.Reply.Log, "installed\n", "warned\n")
	})
}

func TestCloudFoundryAPI(t *testing.T) {
	inRig(t, nil, func(t *testing.T, r *rig) {
		supply := files{"bin/compile": "#!/bin/sh\nexit 1", "bin/supply": `#!/bin/bash
			set -e
			touch "$2/first's"
			cd "$3/$4"
			mkdir bin env profile.d
			printf '#!/bin/sh\necho tool %s' "$4" >bin/tool; chmod +x bin/tool
			printf staged >env/WHEN
			echo 'export WHEN=started' >profile.d/when.sh
			echo 'processes: [{type: sidekick, command: tool}]' >launch.yml`}

		t.Run("finalize", func(t *testing.T) {
			final := files{
				"bin/compile": "#!/bin/sh\nexit 1",
				"bin/release": "#!/bin/sh\nexit 1",
				"bin/supply":  "#!/bin/sh\necho $# $4 $(ls $2) >$3/$4/supplied",
				"bin/finalize": `#!/bin/sh
					echo "export FINAL='$# $(cat $3/$4/supplied) $($3/0/bin/tool)'" >$5/final.sh
					echo 'processes: [{type: web, command: echo $FINAL}]' >$3/$4/launch.yml`,
			}
			built := r.mustStage(r.request(files{"a": "a"}, supply, final))
			r.wantOutput(built, "5 4 1 tool 0")
			if built.Reply.Processes["sidekick"] != "tool" {
				t.Errorf("%v", built.Reply.Processes)
			}
		})
		t.Run("compile", func(t *testing.T) {
			final := files{"bin/compile": "#!/bin/sh\necho $(tool) $WHEN >$1/built"}
			r.wantOutput(r.mustStage(r.request(files{"Procfile": "web: echo $(cat built) $(tool) $WHEN"}, supply, final)), "tool 0 staged tool 0 started")
		})
	})
}

func TestAdminBuildpacksAreDetectedInOrder(t *testing.T) {
	inRig(t, nil, func(t *testing.T, r *rig) {
		claiming := func(name string) files {
			// As a zip from GitHub or Windows is: in a folder, and without modes.
			return files{
				name + "-main/bin/detect":  "mkfifo $1/fifo-" + name + "; test -e $1/" + name + " && echo ' " + name + " app '",
				name + "-main/bin/compile": "env | grep -r blob-secret - /tmp/env /proc/self/cmdline; echo 'web: echo " + name + "' >$1/Procfile",
			}
		}
		stage := func(app files) result {
			request := r.request(app)
			for _, name := range []string{"one", "two", "three"} {
				request.AdminBuildpacks = append(request.AdminBuildpacks, protocol.AdminBuildpack{Key: name, URL: r.blobs.put(name, claiming(name).zip(t))})
			}
			return r.mustStage(request)
		}
		built := stage(files{"two": "", "three": "", "Procfile": "web: echo built-in"})
		r.wantOutput(built, "two")
		reply := built.Reply
		if *reply.DetectedBuildpack != "two app" || *reply.BuildpackKey != "two" || reply.Buildpacks[0].Revision != digestOf(claiming("two").zip(t)) {
			t.Errorf("%+v", reply)
		}
		if command := *stage(files{"index.html": ""}).Reply.StartCommand; command != buildpacks.StaticServer {
			t.Errorf("what no admin buildpack claims starts with %q", command)
		}
	})
}

func TestCache(t *testing.T) {
	inRig(t, func(cfg *Config) { cfg.DiskMB = 64 }, func(t *testing.T, r *rig) {
		counting := files{"bin/compile": "#!/bin/sh\nprintf x >>$2/builds; cp $2/builds $1; truncate -s ${GROW:-0} $2/ballast"}
		build := func(want string, env ...string) string {
			t.Helper()
			request := r.request(files{"Procfile": "web: cat builds"}, counting)
			request.Properties.Env = env
			built := r.mustStage(request)
			if got := built.file(t, "app/builds"); got != want {
				t.Fatalf("the build saw %q, want %q\n%s", got, want, *built.Reply.Log)
			}
			return *built.Reply.Log
		}
		build("x")
		wantAll(t, build("xx"), "Downloaded app buildpack cache")
		wantAll(t, build("xxx", "GROW=40M"), "The cache is cleared")
		build("x")

		whole := r.blobs.get(r.blobs.url("cache"))
		r.blobs.put("cache", whole[:len(whole)-4])
		wantAll(t, build("x"), "Building without the cache")

		// A buildpack that is no longer used takes its cache with it.
		r.mustStage(r.request(files{"Procfile": "web: true"}))
		build("x")

		request := r.request(files{"a": "a"}, counting)
		request.CacheUploadURL = r.blobs.url("refused")
		wantAll(t, *r.mustStage(request).Reply.Log, "The cache was not kept")
	})
}

func TestLogStreamsAndIsBounded(t *testing.T) {
	inRig(t, nil, func(t *testing.T, r *rig) {
		request := r.request(files{"a": "a"}, files{"bin/compile": "#!/bin/bash\necho first; yes | head -c 20M; printf 'last \\xff\\n'"})
		reply := r.mustStage(request).Reply
		log := r.logOf(request.TaskID)
		if int64(len(log)) != reply.LogSize || len(log) > maxLogBytes+2*tailBytes || len(*reply.Log) != tailBytes ||
			sameLengthText(log[len(log)-tailBytes:]) != *reply.Log {
			t.Errorf("the log has %d bytes, and the reply says %d and holds %d", len(log), reply.LogSize, len(*reply.Log))
		}
		wantAll(t, log, "first\n", "bytes were cut]")
		wantAll(t, *reply.Log, "last ?\n", "Uploading droplet")

		for range keptFinished {
			log, err := r.logs.open("other")
			testbed.Must(t, err)
			r.logs.finish(log)
		}
		kept, _ := os.ReadDir(r.cfg.Dir)
		if _, _, ok := r.Log(request.TaskID); ok || len(kept) != keptFinished {
			t.Errorf("%d logs are kept, the oldest among them: %t", len(kept), ok)
		}
	})
}
