package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

var libraryPattern = regexp.MustCompile(`(?m)(/\S+) \(0x[0-9a-f]+\)$`)

// RootFS builds a small root filesystem in a new folder, from this machine's bash, the named programs and their
// libraries. Its os-release names the distribution "testos" with this version.
func RootFS(t testing.TB, version string, programs ...string) string {
	t.Helper()
	root := t.TempDir()
	write := func(name string, content []byte) {
		name = filepath.Join(root, name)
		Must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		Must(t, os.WriteFile(name, content, 0o755))
	}
	install := func(from, to string) {
		content, err := os.ReadFile(from)
		Must(t, err)
		write(to, content)
	}
	var sources []string
	for _, name := range append([]string{"bash"}, programs...) {
		source, err := exec.LookPath(name)
		Must(t, err)
		install(source, "usr/bin/"+name)
		sources = append(sources, source)
	}
	linked, err := exec.Command("ldd", sources...).Output()
	Must(t, err)
	var libraries []string
	for _, match := range libraryPattern.FindAllSubmatch(linked, -1) {
		if library := string(match[1]); !slices.Contains(libraries, library) {
			libraries = append(libraries, library)
			install(library, library)
		}
	}
	write("usr/lib/os-release", []byte("ID=testos\nVERSION_ID=\""+version+"\"\n"))
	write("etc/passwd", []byte("root:x:0:0:root:/root:/bin/bash\n"))
	for link, target := range map[string]string{"bin": "usr/bin", "usr/bin/sh": "bash", "etc/os-release": "/usr/lib/os-release"} {
		Must(t, os.Symlink(target, filepath.Join(root, link)))
	}
	return root
}
