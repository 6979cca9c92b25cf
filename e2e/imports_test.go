package e2e

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"dea/internal/testbed"
)

// brokenRule says why a package may not import another, or nothing if it may.
func brokenRule(from, imported string) string {
	own, ours := strings.CutPrefix(imported, "dea/")
	part, _, _ := strings.Cut(from, "/")
	target, _, _ := strings.Cut(own, "/")
	allowed := map[string][]string{"dea": {"stager", "directory"}, "stager": {"buildpacks"}}
	switch {
	case strings.HasPrefix(imported, "github.com/opencontainers/runc") && from != "internal/container" && from != "internal/container/runcinit":
		return "only internal/container knows runc"
	case from == "dea/instance" && (own == "internal/bus" || strings.Contains(imported, "nats")):
		return "an instance knows nothing of NATS"
	case from == "cmd/dea-init" && (imported == "net" || ours && own != "internal/initproto"):
		return "dea-init stays small and static"
	case !ours, target == part:
	case own == "internal/testbed":
		return "the test bed is for tests"
	case target == "internal":
	case part == "internal", target == "cmd":
		return "imports run from cmd to parts to internal"
	case part != "cmd" && !slices.Contains(allowed[part], target):
		return "parts meet over NATS or HTTP"
	}
	return ""
}

func TestImportsRunOneWay(t *testing.T) {
	if brokenRule("router", "dea/controller") == "" || brokenRule("internal/bus", "dea/dea") == "" {
		t.Fatal("the rules let a wrong import through")
	}
	repo, checked := os.DirFS(testbed.Repo()), 0
	testbed.Must(t, fs.WalkDir(repo, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (name == ".tools" || name == ".git" || name == "examples") {
			return fs.SkipDir
		}
		if err != nil || entry.IsDir() || !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path.Join(testbed.Repo(), name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			checked++
			if rule := brokenRule(path.Dir(name), strings.Trim(spec.Path.Value, `"`)); rule != "" {
				t.Errorf("%s imports %s: %s", name, spec.Path.Value, rule)
			}
		}
		return nil
	}))
	if checked == 0 {
		t.Error("no import was checked")
	}
}
