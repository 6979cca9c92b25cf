package stack

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

const (
	standardPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	standardLang = "LANG=C.UTF-8"
)

var (
	// systemFolders are links into /usr on most distributions, and folders of their own on the rest.
	systemFolders = []string{"usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"}
	// privateFolders are where /usr holds a machine's own settings and work. npm keeps its global npmrc in /usr/etc.
	privateFolders = []string{"/usr/etc", "/usr/src", "/usr/local/etc", "/usr/local/src", "/usr/local/var", "/usr/local/ssl/private", "/usr/lib/ssl/private"}
	// installTraces change when software or a certificate is installed. The live /usr then needs a new /etc to match.
	installTraces = []string{"etc/alternatives", "etc/ld.so.cache", "etc/ssl/certs", "etc/ssl/certs/ca-certificates.crt", "etc/localtime", "var/lib/dpkg/status"}
)

// hostStack keeps the host stack in step with the host.
type hostStack struct {
	root    string // "/", but in tests
	dataDir string
	trees   trees

	traces []int64
	etc    etcFiles
	stack  *Stack
	tree   *tree
}

// current costs a few stat calls unless something was installed.
func (h *hostStack) current() (*Stack, error) {
	traces := make([]int64, len(installTraces))
	for i, name := range installTraces {
		if info, err := os.Lstat(filepath.Join(h.root, name)); err == nil {
			traces[i] = info.ModTime().UnixNano()
		}
	}
	if !slices.Equal(traces, h.traces) {
		if err := h.refresh(); err != nil {
			return nil, fmt.Errorf("make the host stack's /etc: %w", err)
		}
		h.traces = traces
	}
	return h.stack, nil
}

func (h *hostStack) refresh() error {
	etc := readHostEtc(os.DirFS(filepath.Join(h.root, "etc")))
	if h.stack != nil && maps.Equal(etc, h.etc) && reflect.DeepEqual(h.describe(h.tree), h.stack) {
		return nil
	}
	tree, err := h.trees.create()
	if err != nil {
		return err
	}
	if err := tree.writeEtc(etc); err != nil {
		tree.discard()
		return err
	}
	h.tree.retire()
	h.etc, h.tree, h.stack = etc, tree, h.describe(tree)
	return nil
}

func (h *hostStack) describe(tree *tree) *Stack {
	s := readRelease(os.DirFS(h.root)).stack()
	s.Tree, s.Env = tree.id, []string{"PATH=/usr/local/go/bin:" + standardPath, standardLang}
	s.addTopLevel(tree.root(), "etc")
	for _, name := range systemFolders {
		s.addTopLevel(h.root, name)
	}
	private := privateFolders
	if inside, err := filepath.Rel(h.root, h.dataDir); err == nil && strings.HasPrefix(inside, "usr/") {
		private = append(slices.Clone(private), "/"+inside)
	}
	for _, name := range private {
		hidden := slices.ContainsFunc(s.Masked, func(mask string) bool { return strings.HasPrefix(name+"/", mask+"/") })
		if info, err := os.Lstat(filepath.Join(h.root, name)); err == nil && info.IsDir() && !hidden {
			s.Masked = append(s.Masked, name)
		}
	}
	return &s
}

// addTopLevel adds a root's entry if it is a folder or a link.
func (s *Stack) addTopLevel(root, name string) {
	source := filepath.Join(root, name)
	if target, err := os.Readlink(source); err == nil {
		s.Links[name] = target
	} else if info, err := os.Lstat(source); err == nil && info.IsDir() {
		s.Dirs[name] = source
	}
}
