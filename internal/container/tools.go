package container

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
)

const (
	initTool   = "dea-init"
	staticTool = "dea-static"
)

// copyTools keeps our own copies, so that containers never map files that an upgrade may overwrite.
func copyTools(from, to string) error {
	if err := checkInit(filepath.Join(from, initTool)); err != nil {
		return err
	}
	if err := cmp.Or(os.MkdirAll(to, 0o755), os.Chmod(to, 0o755)); err != nil {
		return err
	}
	for _, name := range []string{initTool, staticTool} {
		if err := copyTool(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return missingTool(err, name)
		}
	}
	return nil
}

const rebuildAdvice = "build it with CGO_ENABLED=0, as make install does"

// checkInit leaves the protocol's version to the first container's answer.
func checkInit(path string) error {
	dynamic, err := isDynamic(path)
	if err != nil {
		return missingTool(err, initTool)
	}
	if dynamic {
		return fmt.Errorf("%s is dynamically linked and would not run on every stack: %s", path, rebuildAdvice)
	}
	return nil
}

func isDynamic(path string) (bool, error) {
	file, err := elf.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	return slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), nil
}

func copyTool(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if old, err := os.Stat(to); err == nil && old.Size() == info.Size() && old.ModTime().Equal(info.ModTime()) {
		return nil
	}
	target, err := renameio.NewPendingFile(to, renameio.WithStaticPermissions(0o755), renameio.WithTempDir(filepath.Dir(to)))
	if err != nil {
		return err
	}
	defer target.Cleanup() //nolint:errcheck // a no-op once replaced
	if _, err := io.Copy(target, source); err != nil {
		return err
	}
	return errors.Join(os.Chtimes(target.Name(), info.ModTime(), info.ModTime()), target.CloseAtomicallyReplace())
}
