package buildpacks

import (
	"cmp"
	"maps"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"dea/internal/testbed"
)

func TestWhichNodeModulesAreKept(t *testing.T) {
	script, err := filepath.Abs("nodejs/vendored.js")
	testbed.Must(t, err)
	ours := "b-linux-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	const (
		a, b     = "node_modules/a/package.json", "node_modules/b/package.json"
		npmLock  = `{"packages":{"node_modules/a":{"version":"1.0.0"},"node_modules/b":{"version":"1.0.0"},"node_modules/c":{"os":["linux"]}}}`
		yarnLock = "# yarn lockfile v1\r\n\r\n\"a@*\", a@1:\r\n  version \"1.0.0\"\r\n\r\nb@*:\r\n  version \"1.0.0\"\r\n"
		pnpmLock = "importers:\n\n  .:\n    dependencies:\n      a:\n        version: 1.0.0\n"
	)
	type files = map[string]string
	for _, c := range []struct {
		tool    string
		changes files
		want    string
	}{
		{"npm", nil, "kept"},
		{"yarn", nil, "kept"},
		{"pnpm", nil, "kept"},
		{"npm", files{b: `{"version":"0.9.0"}`}, "it has b 0.9.0, and the lock file has 1.0.0"},
		{"yarn", files{b: `{"version":"0.9.0"}`}, "it has b 0.9.0, and the lock file has 1.0.0"},
		{"npm", files{"package-lock.json": `{"dependencies":{"a":{"version":"2.0.0"}}}`}, "it has a 1.0.0"},
		{"pnpm", files{"pnpm-lock.yaml": strings.Replace(pnpmLock, "1.0.0", "2.0.0", 1)}, "another pnpm-lock.yaml"},
		{"yarn", files{"yarn.lock": ""}, "a is not in the lock file"},
		{"yarn", files{b: `{"version":"1.0.0","os":["darwin"]}`}, "b is for another platform"},
		{"npm", files{b: `{"version":"1.0.0","optionalDependencies":{"c":"1"}}`}, "c is missing"},
		{"pnpm", files{b: `{"version":"1.0.0","optionalDependencies":{"` + ours + `":"1"}}`}, ours + " is missing"},
	} {
		app := files{
			"package.json":      `{"dependencies":{"a":"*"},"devDependencies":{"absent":"*"}}`,
			a:                   `{"version":"1.0.0","dependencies":{"b":"*"},"optionalDependencies":{"fsevents":"*"}}`,
			b:                   `{"version":"1.0.0"}`,
			"package-lock.json": npmLock, "yarn.lock": yarnLock, "pnpm-lock.yaml": pnpmLock, "node_modules/.pnpm/lock.yaml": pnpmLock,
		}
		maps.Copy(app, c.changes)
		check := exec.Command("node", script, c.tool, "--omit=dev")
		check.Dir = testbed.Folder(t, app)
		said, err := check.CombinedOutput()
		if !strings.Contains(cmp.Or(string(said), "kept"), c.want) || (err == nil) != (c.want == "kept") {
			t.Errorf("%s with %v: got %q, %v, want %q", c.tool, c.changes, said, err, c.want)
		}
	}
}

func TestWSGINames(t *testing.T) {
	for code, want := range map[string]string{
		"\ufeffapp: Flask = make()\r\n":           "app",
		"def application(environ, respond): pass": "application",
		"from shop import (\n  db,\n  app,\n)":    "app",
		"import app\ndef main():\n  app = 1":      "",
		"if __name__ == '__main__':\n  app = 1":   "",
	} {
		file := filepath.Join(testbed.Folder(t, map[string]string{"wsgi.py": code}), "wsgi.py")
		said, err := exec.Command("/usr/bin/python3", "python/wsgi_name.py", file).CombinedOutput()
		if got := strings.TrimSpace(string(said)); err != nil || got != want {
			t.Errorf("%q: got %q, %v, want %q", code, got, err, want)
		}
	}
}
