package source

import (
	"io/fs"
	"path"
	"strings"
	"testing"
)

// A walk skips the folders in which nothing can be kept, so a wrong "no" would lose files.
func FuzzIgnore(f *testing.F) {
	f.Add("/*\n!/d/*/keep", "d/e/keep")
	f.Add("**/gen/*.go\n![a-c]\\#/**\n{a,b}/", "b#/gen/x.go")
	f.Add("a\n!/a[/]b", "a/b")
	f.Fuzz(func(t *testing.T, ignore, name string) {
		all, err := readRules(strings.NewReader(ignore))
		if err != nil || !fs.ValidPath(name) || name == "." || len(ignore)+len(name) > 100 {
			return
		}
		judge := &chooser{rules: all}
		if !all.keeps(judge.judge(name, false).rule) {
			return
		}
		for folder := path.Dir(name); folder != "."; folder = path.Dir(folder) {
			if decided := judge.judge(folder, true).rule; !all.keeps(decided) && !all.mayKeepBeneath(folder, decided) {
				t.Fatalf("%q is kept, but %q would be skipped", name, folder)
			}
		}
	})
}
