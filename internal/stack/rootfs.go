package stack

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// containersOwn are the top-level names that a container makes for itself.
var containersOwn = []string{"proc", "sys", "dev", "tmp", "home", "app", "run", ".dea"}

// prepare checks that apps can run on an unpacked root, and gives it vcap and the files to mount over.
func prepare(tree *tree) error {
	if err := checkShell(tree.root()); err != nil {
		return err
	}
	if info, err := os.Lstat(filepath.Join(tree.root(), "etc")); err == nil && !info.IsDir() {
		return errors.New("its /etc is not a folder")
	}
	for _, name := range containersOwn {
		if err := os.RemoveAll(filepath.Join(tree.root(), name)); err != nil {
			return err
		}
	}
	root, err := os.OpenRoot(tree.root())
	if err != nil {
		return err
	}
	defer root.Close()
	if info, err := root.Lstat("var"); err == nil && info.IsDir() {
		// Programs expect to write there.
		if err := errors.Join(root.RemoveAll("var/tmp"), root.Symlink("/tmp", "var/tmp")); err != nil {
			return err
		}
	}
	files := baseEtc()
	for name, vcap := range map[string]string{"passwd": vcapUser, "group": vcapGroup} {
		if own, err := root.ReadFile("etc/" + name); err == nil {
			files[name] = entry{content: withoutVcap(string(own)) + vcap}
		}
	}
	return tree.writeEtc(files)
}

// withoutVcap drops the lines of passwd or group that have vcap's name or number.
func withoutVcap(accounts string) string {
	var kept strings.Builder
	for line := range strings.SplitSeq(accounts, "\n") {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[0] != "vcap" && fields[2] != strconv.Itoa(UserID) {
			kept.WriteString(line + "\n")
		}
	}
	return kept.String()
}

// checkShell finds at once what would otherwise fail every staging and start.
func checkShell(root string) error {
	bash, err := securejoin.SecureJoin(root, "/bin/bash")
	if err != nil {
		return err
	}
	program, err := elf.Open(bash)
	if err != nil {
		return errors.New("it has no /bin/bash, which buildpacks and start commands need: give a root filesystem or an image that has one, as those built on Debian and Ubuntu do")
	}
	defer program.Close()
	for name := bash; name != root; name = filepath.Dir(name) {
		if info, err := os.Stat(name); err != nil || info.Mode()&0o001 == 0 {
			return fmt.Errorf("apps do not run as root, and only root can use its %s: make it again after chmod -R a+rX", strings.TrimPrefix(name, root))
		}
	}
	self, err := elf.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	if program.Machine != self.Machine {
		return fmt.Errorf("its programs are for %v, and this machine runs %v", program.Machine, self.Machine)
	}
	return nil
}

// releaseOf stays inside the root, where an absolute link would lead to the host's own os-release.
func releaseOf(dir string) release {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return release{id: "missing"}
	}
	defer root.Close()
	return readRelease(root.FS())
}

// describeRoot gives the stack of a prepared tree.
func describeRoot(tree *tree, imageEnv []string) (Stack, error) {
	s := releaseOf(tree.root()).stack()
	s.Tree, s.Env = tree.id, withDefaults(imageEnv)
	entries, err := os.ReadDir(tree.root())
	for _, entry := range entries {
		// Each folder costs every container a mount, which an empty one such as /mnt is not worth.
		if children, _ := os.ReadDir(filepath.Join(tree.root(), entry.Name())); !entry.IsDir() || len(children) > 0 {
			s.addTopLevel(tree.root(), entry.Name())
		}
	}
	return s, err
}

// withDefaults adds PATH and LANG where an image has none, and drops what it says of a user that apps do not run as.
func withDefaults(imageEnv []string) []string {
	env := []string{"PATH=" + standardPath, standardLang}
	for _, variable := range imageEnv {
		name, _, valid := strings.Cut(variable, "=")
		if valid && name != "" && name != "HOME" && name != "USER" && !strings.ContainsRune(variable, 0) {
			env = append(slices.DeleteFunc(env, func(earlier string) bool { return strings.HasPrefix(earlier, name+"=") }), variable)
		}
	}
	return env
}
