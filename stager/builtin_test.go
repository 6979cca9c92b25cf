package stager

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/dirhash"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

// publish serves files as a package mirror does, and returns what takes the mirror away.
func (r *rig) publish(content files) (withdraw func()) {
	dir := r.t.TempDir()
	content.write(r.t, dir)
	r.mirror.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Cache-Control", "max-age=3600")
		http.FileServer(http.Dir(dir)).ServeHTTP(w, request)
	})
	return func() { testbed.Must(r.t, os.RemoveAll(dir)) }
}

// threeWays builds an app from the mirror, then from the cache alone, then from vendored files alone.
func (r *rig) threeWays(withdraw func(), app, vendored files, want string) {
	r.t.Helper()
	r.wantOutput(r.mustStage(r.request(app)), want)
	withdraw()
	r.wantOutput(r.mustStage(r.request(app)), want)
	request := r.request(app.with(vendored))
	request.CacheDownloadURL = ""
	r.wantOutput(r.mustStage(request), want)
}

func npmPackage(t *testing.T, r *rig, name, version, more string, content files) (published files, lockEntry string) {
	manifest := fmt.Sprintf(`"name":%q,"version":%q%s`, name, version, more)
	packed := files{"package/package.json": "{" + manifest + "}"}
	for file, text := range content {
		packed["package/"+file] = text
	}
	tarball := packed.tgz(t)
	sum := sha512.Sum512(tarball)
	url, integrity := r.mirrorURL("/"+name+".tgz"), "sha512-"+base64.StdEncoding.EncodeToString(sum[:])
	return files{
		name + ".tgz": string(tarball),
		name:          fmt.Sprintf(`{"name":%q,"dist-tags":{"latest":%q},"versions":{%[2]q:{%s,"dist":{"tarball":%q,"integrity":%q}}}}`, name, version, manifest, url, integrity),
	}, fmt.Sprintf(`"version":%q,"resolved":%q,"integrity":%q%s`, version, url, integrity, more)
}

func TestNodeJS(t *testing.T) {
	t.Parallel()
	inRig(t, nil, func(t *testing.T, r *rig) {
		greet, greetLock := npmPackage(t, r, "greet", "1.0.0", "", files{"index.js": "module.exports = 'hello'"})
		tool, toolLock := npmPackage(t, r, "tool", "1.0.0", `,"bin":{"tool":"tool"}`, files{"tool": "#!/bin/sh\necho built >built"})
		yarn, _ := npmPackage(t, r, "yarn", "1.22.0", `,"bin":{"yarn":"yarn"}`, files{"yarn": "#!/bin/sh\necho $1 $2 $YARN_IGNORE_ENGINES | tee yarn-ran"})
		withdraw := r.publish(greet.with(tool).with(yarn))
		r.cfg.Env = []string{"npm_config_registry=" + r.mirrorURL("/"), "npm_config_fetch_retries=0"}

		// The lock file picks the tool. The stack may have a yarn of its own, which this app would not satisfy.
		if _, err := exec.LookPath("yarn"); err != nil {
			app := files{
				"package.json": `{"dependencies":{"greet":"*"},"scripts":{"start":"cat yarn-ran"}}`, "yarn.lock": "greet@*:\n  version \"2.0.0\"\n",
				"node_modules/greet/package.json": `{"name":"greet","version":"1.0.0"}`,
			}
			r.wantOutput(r.mustStage(r.request(app)), "install --frozen-lockfile true")
			built := r.mustStage(r.request(app.with(files{"yarn.lock": "greet@*:\n  version \"1.0.0\"\n", "Procfile": "web: yarn run start"})))
			wantAll(t, *built.Reply.Log, "Using the node_modules that came")
			r.wantOutput(built, "run start true")
		}

		r.wantOutput(r.mustStage(r.request(files{
			"package.json": `{"scripts":{"start":"x"}}`, "yarn.lock": "__metadata:\n",
			".yarnrc.yml": "yarnPath: .yarn/yarn.cjs\r\n", ".yarn/yarn.cjs": "console.log('own yarn', process.argv[2])",
		})), "own yarn start")

		const dependencies = `"dependencies":{"greet":"^1.0.0"},"devDependencies":{"tool":"1"}`
		app := files{
			"package.json": "\ufeff" + `{"name":"app",` + dependencies + `,"scripts":{"build":"tool","start":"echo $(node app.js) $(cat built)"}}`,
			"package-lock.json": `{"lockfileVersion":3,"packages":{"":{` + dependencies + `},
				"node_modules/greet":{` + greetLock + `},"node_modules/tool":{"dev":true,` + toolLock + `}}}`,
			"app.js": "console.log(require('greet'), process.env.NODE_ENV, process.env.npm_package_name, require('fs').existsSync('node_modules/tool'))",
		}
		r.threeWays(withdraw, app, files{
			"package.json":                    `{"name":"app",` + dependencies + `,"scripts":{"start":"echo $(node app.js) built"}}`,
			"node_modules/greet/package.json": `{"name":"greet","version":"1.0.0"}`,
			"node_modules/greet/index.js":     "module.exports = 'hello'",
		}, "hello production app false built")

		wantFailure(t, r.stage(t.Context(), r.request(files{"package.json": "{,}"})), protocol.StagingCompileFailed, "package.json is not valid JSON")
	})
}

func TestPython(t *testing.T) {
	t.Parallel()
	inRig(t, nil, func(t *testing.T, r *rig) {
		wheel := func(name, code string) string {
			info := name + "-1.0.dist-info/"
			return string(files{
				name + ".py":              code,
				info + "METADATA":         "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1.0\n",
				info + "WHEEL":            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
				info + "entry_points.txt": "[console_scripts]\n" + name + " = " + name + ":main\n",
				info + "RECORD":           "",
			}.zip(t))
		}
		const name = "greet-1.0-py3-none-any.whl"
		greet := wheel("greet", "def main(): print('hello')")
		r.publish(files{
			"poetry/index.html": `<a href="/poetry-1.0-py3-none-any.whl">poetry</a>`,
			// As the real one does, it fails to install an app that is not a package.
			"poetry-1.0-py3-none-any.whl": wheel("poetry", "import sys\ndef main(): sys.exit(1) if '--no-root' not in sys.argv else open('app.py', 'w').write('print(1)')"),
			"greet/index.html":            fmt.Sprintf(`<a href="/%s#sha256=%x">%[1]s</a>`, name, sha256.Sum256([]byte(greet))),
			name:                          greet,
		})
		r.cfg.Env = []string{"PIP_INDEX_URL=" + r.mirrorURL("/"), "PIP_RETRIES=0"}
		// pip asks the index every time, so what its cache saves is the download.
		withdraw := func() { r.mirror.Handle("/"+name, http.NotFoundHandler()) }
		app := files{"requirements.txt": "greet==1.0\r\n", "app.py": "import os, greet; greet.main(); os.system('greet')"}
		r.threeWays(withdraw, app, files{"vendor/" + name: greet}, "hello\nhello")

		served := files{
			"requirements.txt": "gunicorn", "shop/__pycache__/old.pyc": "", "build/lib/old.py": "", "build/bdist.macosx/a": "",
			"vendor/gunicorn-1.0-py3-none-any.whl": wheel("gunicorn", "import glob, sys\ndef main(): print(*sys.argv[1:], *glob.glob('*/*/old.*'))"),
		}
		r.wantOutput(r.mustStage(r.request(served.with(files{"manage.py": "", "shop/wsgi.py": ""}))), "--bind 0.0.0.0:8080 shop.wsgi")
		r.wantOutput(r.mustStage(r.request(served.with(files{"app.py": "", "wsgi.py": "from shop import app as application"}))), "--bind 0.0.0.0:8080 wsgi:application")

		// The lock file picks the tool. The stack may have a Poetry of its own, which this app would not satisfy.
		if _, err := exec.LookPath("poetry"); err != nil {
			r.wantOutput(r.mustStage(r.request(files{"pyproject.toml": "", "poetry.lock": ""})), "1")
		}
	})
}

func TestGo(t *testing.T) {
	t.Parallel()
	inRig(t, nil, func(t *testing.T, r *rig) {
		const goMod, code = "module example.com/greet\n", "package greet\n\nconst Word = \"hello\"\n"
		module := files{"example.com/greet@v1.0.0/go.mod": goMod, "example.com/greet@v1.0.0/greet.go": code}
		withdraw := r.publish(files{"example.com/greet/@v/v1.0.0.mod": goMod, "example.com/greet/@v/v1.0.0.zip": string(module.zip(t))})
		r.cfg.Env = []string{"GOPROXY=" + r.mirrorURL("/")}
		hash := func(content files) string {
			dir := t.TempDir()
			content.write(t, dir)
			sum, err := dirhash.HashDir(dir, "", dirhash.Hash1)
			testbed.Must(t, err)
			return sum
		}
		app := files{
			"go.mod":             "module example.com/app\n\ngo 1.13\n\nrequire example.com/greet v1.0.0\n",
			"go.sum":             "example.com/greet v1.0.0 " + hash(module) + "\nexample.com/greet v1.0.0/go.mod " + hash(files{"go.mod": goMod}) + "\n",
			"cmd/admin/main.go":  "package main\n\nfunc main() {}\n",
			"cmd/server/main.go": "package main\n\nimport \"example.com/greet\"\n\nfunc main() { println(greet.Word) }\n",
		}
		r.wantOutput(r.mustStage(r.request(app)), "hello")
		withdraw()
		r.wantOutput(r.mustStage(r.request(app.with(files{"Procfile": "web: server"}))), "hello")
		// Another version is in neither the mirror nor the cache, whose compiled runtime saves this test seconds.
		r.wantOutput(r.mustStage(r.request(app.with(files{
			"go.mod":                            strings.Replace(app["go.mod"], "v1.0.0", "v1.1.0", 1),
			"vendor/modules.txt":                "# example.com/greet v1.1.0\nexample.com/greet\n",
			"vendor/example.com/greet/greet.go": strings.Replace(code, "hello", "vendored", 1),
		}))), "vendored")
	})
}

func TestRuby(t *testing.T) {
	t.Parallel()
	inRig(t, nil, func(t *testing.T, r *rig) {
		dir := t.TempDir()
		files{
			"lib/greet.rb":  "GREETING = 'hello'",
			"greet.gemspec": `Gem::Specification.new("greet", "1.0") { |s| s.summary = s.author = "test"; s.files = ["lib/greet.rb"] }`,
		}.write(t, dir)
		if output, err := exec.Command("gem", "build", "-C", dir, "greet.gemspec", "-o", filepath.Join(dir, "greet.gem")).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		gem, err := os.ReadFile(filepath.Join(dir, "greet.gem"))
		testbed.Must(t, err)
		info := fmt.Sprintf("---\n1.0 |checksum:%x\n", sha256.Sum256(gem))
		withdraw := r.publish(files{"versions": "---\ngreet 1.0 0\n", "info/greet": info, "gems/greet-1.0.gem": string(gem)})
		r.cfg.Env = []string{"BUNDLE_MIRROR__ALL=" + r.mirrorURL("/")}
		r.threeWays(withdraw, files{
			"Gemfile":      "source 'https://gems.example'\ngem 'greet'\n",
			"Gemfile.lock": "GEM\n  remote: https://gems.example/\n  specs:\n    greet (1.0)\n\nPLATFORMS\n  ruby\n\nDEPENDENCIES\n  greet\n",
			"app.rb":       "require 'greet'; puts GREETING + ' ' + ENV['RACK_ENV']",
		}, files{"vendor/cache/greet-1.0.gem": string(gem)}, "hello production")

		// Bundler goes on with a later Ruby too, in the build and in the run.
		built := r.mustStage(r.request(files{
			"Gemfile": "ruby '2.7.0'", "Gemfile.lock": "GEM\n  specs:\n\nPLATFORMS\n  ruby\n\nDEPENDENCIES\n\nRUBY VERSION\n   ruby 2.7.0p0\n",
			"config/application.rb": "", "bin/rails": "p ENV['SECRET_KEY_BASE']",
		}))
		wantAll(t, *built.Reply.Log, "dea stack add ruby-2.7.0", "dea env set APP SECRET_KEY_BASE")
		r.wantOutput(built, "nil")
		wantFailure(t, r.stage(t.Context(), r.request(files{"Gemfile": "ruby '~> 2.7.0'"})), protocol.StagingCompileFailed, "dea stack add ruby-2.7.0")
	})
}

// Maven builds are in the end-to-end tests, with the example.
func TestJars(t *testing.T) {
	t.Parallel()
	inRig(t, nil, func(t *testing.T, r *rig) {
		dir := t.TempDir()
		files{"Main.java": `class Main { public static void main(String[] a) { System.out.println(Runtime.getRuntime().maxMemory() < 256 << 20); } }`}.write(t, dir)
		if output, err := exec.Command("javac", "-J-XX:TieredStopAtLevel=1", "--release", "11", filepath.Join(dir, "Main.java")).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		class, err := os.ReadFile(filepath.Join(dir, "Main.class"))
		testbed.Must(t, err)
		unpacked := files{"Main.class": string(class), "META-INF/MANIFEST.MF": "Manifest-Version: 1.0\r\nMain-Class: Ma\r\n in\r\n"}
		for _, app := range []files{unpacked, {"my app.jar": string(unpacked.zip(t)), "agent.jar": ""}} {
			r.wantOutput(r.mustStage(r.request(app)), "Picked up JAVA_TOOL_OPTIONS: -Xmx179m \ntrue")
		}
	})
}

func TestMissingToolchainsAndVersions(t *testing.T) {
	t.Parallel()
	inRig(t, nil, func(t *testing.T, r *rig) {
		for image, app := range map[string]files{
			"node-99 node:99":         {"package.json": `{"engines":{"node":"99.x"}}`},
			"node-98 node:98":         {"package.json": `{}`, ".nvmrc": "v98.1.0\r\n"},
			"python-3.99 python:3.99": {"requirements.txt": "", ".python-version": "# 2.7\r\n3.99\r\n"},
			"golang-1.99 golang:1.99": {"go.mod": "module x\n\ngo 1.99\n"},
			"ruby-9.1.0 ruby:9.1.0":   {"Gemfile": "ruby '9.1.0'"},
			"maven-3-eclipse-temurin-99 maven:3-eclipse-temurin-99": {"a.jar": "", "system.properties": "java.runtime.version=99"},
		} {
			wantFailure(t, r.stage(t.Context(), r.request(app)), protocol.StagingCompileFailed, "dea stack add "+image+"\n")
		}

		// An app that asks for an old version is tried on the stack's.
		built := r.mustStage(r.request(files{"package.json": `{"engines":{"node":"4.0.0"}}`, "index.js": "console.log('runs')"}))
		wantAll(t, *built.Reply.Log, "asks for Node.js 4,", "dea stack add node-4 node:4\n")
		r.wantOutput(built, "runs")

		// A first buildpack leaves a PATH with only what the scripts themselves need.
		request := r.request(files{"go.mod": "module x"}, files{"bin/compile": `#!/bin/sh
			mkdir few; ln -s -t few $(which tr sed grep); echo PATH=$PWD/few >export`})
		request.Properties.Buildpacks = append(request.Properties.Buildpacks, "heroku/go")
		wantFailure(t, r.stage(t.Context(), request), protocol.StagingCompileFailed, "The stack host has no go.\n !     An operator can add a stack that has it:\n !         dea stack add golang-1 golang:1")
	})
}
