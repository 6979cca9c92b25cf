package stager

import (
	"maps"
	"strings"
	"testing"
	"testing/fstest"
	"unicode/utf8"
)

func FuzzProcfile(f *testing.F) {
	for _, seed := range []string{"web: ./a // b\nWorker:x", "---\nweb: \"a \\\"b\\\"\"\n# c", "release: 'a: b'", "web: \"\\0\"", "web: \"\\xff\""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		processes, _, err := parseProcfile([]byte(text), fstest.MapFS{})
		for name, command := range processes {
			if !processName.MatchString(name) || command == "" || strings.ContainsRune(command, 0) || !utf8.ValidString(command) {
				t.Fatalf("it gave %q: %q", name, command)
			}
		}
		if !utf8.ValidString(text) || strings.HasPrefix(text, "\ufeff") {
			return
		}
		saved, _, savedErr := parseProcfile([]byte("\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")), fstest.MapFS{})
		if !maps.Equal(saved, processes) || (err == nil) != (savedErr == nil) {
			t.Fatalf("it gives %q, %v, but saved on Windows %q, %v", processes, err, saved, savedErr)
		}
	})
}

func FuzzBuildpackSource(f *testing.F) {
	for _, seed := range []string{"go", "https://me:hunter2@a.test/b.git#v1", "http://a.test/b.zip?key=hunter2", "git://a.test/b#--x", "a@b:c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseSource(text, nil)
		if err != nil || got.builtin != nil {
			return
		}
		if strings.HasPrefix(got.ref, "-") || (got.git == nil) == (got.archive == nil) {
			t.Fatalf("it gave %+v", got)
		}
		if again, err := parseSource(got.name, nil); err != nil || again.name != got.name || again.git != nil && (again.git.User != nil || again.git.RawQuery != "") {
			t.Fatalf("its name %q stands for %+v, %v", got.name, again, err)
		}
	})
}
