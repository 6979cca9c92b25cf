package buildpacks

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestDetect(t *testing.T) {
	for _, c := range []struct {
		files      string // * marks an executable
		hasCommand bool
		want       string
	}{
		{"package.json Procfile public/index.html", false, "nodejs"},
		{"Gemfile package.json", false, "ruby"},
		{"pyproject.toml index.html", false, "python"},
		{"go.mod", false, "go"},
		{"app.jar", false, "java"},
		{"META-INF/MANIFEST.MF", false, "java"},
		{"Staticfile package.json", false, "static"},
		{"index.html app.js", false, "static"},
		{"public/index.html", false, "static"},
		{"index.html Procfile", false, "binary"},
		{"index.html", true, "binary"},
		{"server* data.txt", false, "binary"},
		{"one* two*", false, ""},
		{"index.html api/login.php", false, ""},
		{"index.html procfile.txt", false, ""},
		{"gradlew* build.gradle.kts", false, ""},
		{"README.md", false, ""},
	} {
		files := fstest.MapFS{}
		for name := range strings.FieldsSeq(c.files) {
			file := &fstest.MapFile{Mode: 0o644}
			if strings.HasSuffix(name, "*") {
				file.Mode = 0o755
			}
			files[strings.TrimSuffix(name, "*")] = file
		}
		got := ""
		if b := Detect(App{files, c.hasCommand}); b != nil {
			got = b.Name
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.files, got, c.want)
		}
	}
}

func TestAdviceNamesWhatIsLeftUnbuilt(t *testing.T) {
	for want, files := range map[string]fstest.MapFS{
		"-b python -b nodejs": {"package.json": {}, "requirements.txt": {}},
		"with build.gradle.":  {"Procfile": {}, "build.gradle": {}},
		"with composer.json.": {"composer.json": {}, "package.json": {}},
		"with WEB-INF.":       {"WEB-INF/web.xml": {}, "META-INF/MANIFEST.MF": {}},
		"with *.war.":         {"shop.war": {}},
	} {
		app := App{Files: files}
		if advice := Advice(app, Detect(app)); len(advice) != 1 || !strings.Contains(advice[0], want) {
			t.Errorf("got %q, want %q", advice, want)
		}
	}
}

func TestOtherPlatformsNames(t *testing.T) {
	for name, want := range map[string]string{"heroku/nodejs": "nodejs", "staticfile_buildpack": "static", "go_buildpack": "go"} {
		if b := Named(name); b == nil || b.Name != want {
			t.Errorf("%s: got %v, want %s", name, b, want)
		}
	}
	if b := Named("heroku/php"); b != nil {
		t.Errorf("heroku/php: got %s", b.Name)
	}
}
