package container

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"dea/internal/stack"
)

// layersDir holds the mounts that /home/vcap is made of. Only the host's root can enter it.
const layersDir = "/.dea"

// emptyDir is mounted over the folders that are hidden.
const emptyDir = layersDir + "/empty"

var deviceLinks = map[string]string{
	"dev/ptmx": "pts/ptmx", "dev/fd": "/proc/self/fd",
	"dev/stdin": "/proc/self/fd/0", "dev/stdout": "/proc/self/fd/1", "dev/stderr": "/proc/self/fd/2",
}

// rootFS is a stack as containers mount it: a skeleton of mount points and links, and what is bound onto it.
// The skeleton is under /run because a container's root cannot be trusted to reach the data folder.
type rootFS struct {
	dir    string
	binds  []BindMount
	masked []string
}

func (r *Runtime) rootFor(st *stack.Stack) (*rootFS, error) {
	r.rootsMu.Lock()
	defer r.rootsMu.Unlock()
	if root := r.roots[st.Tree]; root != nil {
		return root, nil
	}
	dir, err := os.MkdirTemp(r.config.Install.RunDir, "root")
	if err != nil {
		return nil, err
	}
	root := &rootFS{dir: dir, masked: st.Masked}
	if err := root.lay(st, r.config.BindMounts); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	r.roots[st.Tree] = root
	return root, nil
}

func (root *rootFS) lay(st *stack.Stack, extra []BindMount) error {
	skeleton, err := os.OpenRoot(root.dir)
	if err != nil {
		return err
	}
	defer skeleton.Close()
	for _, dir := range []string{"/proc", "/sys", "/dev/pts", "/dev/shm", "/tmp", HomeDir, ToolsDir, emptyDir, layersDir + "/disk", layersDir + "/droplet"} {
		err = errors.Join(err, skeleton.MkdirAll(dir[1:], 0o755))
	}
	for _, device := range devices {
		err = errors.Join(err, skeleton.WriteFile(device[1:], nil, 0o644))
	}
	links := map[string]string{"app": AppDir}
	maps.Copy(links, deviceLinks)
	maps.Copy(links, st.Links)
	for name, target := range links {
		err = errors.Join(err, skeleton.Symlink(target, name))
	}
	for _, name := range slices.Sorted(maps.Keys(st.Dirs)) {
		err = errors.Join(err, root.show(skeleton, st.Dirs[name], "/"+name, extra))
	}
	for _, bind := range extra {
		for _, own := range []string{HomeDir, "/app", "/tmp", "/proc", "/sys", "/dev", ToolsDir, layersDir} {
			if beneath(bind.Destination, own) || beneath(own, bind.Destination) {
				return fmt.Errorf("bind_mounts: %s is the container's own; choose another dst_path", bind.Destination)
			}
		}
		err = errors.Join(err, root.bind(skeleton, bind))
	}
	if _, ownVar := st.Dirs["var"]; !ownVar {
		err = errors.Join(err, skeleton.MkdirAll("var", 0o755), skeleton.Symlink("/tmp", "var/tmp"))
	}
	if err != nil {
		return err
	}
	// Our umask may have closed the folders.
	err = fs.WalkDir(skeleton.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		return skeleton.Chmod(path, 0o755)
	})
	return errors.Join(err, skeleton.Chmod(layersDir[1:], 0o700))
}

// show binds part of a stack. Where an extra mount needs a mount point inside it, which a read-only folder cannot be
// given, it binds the folder's entries one by one.
func (root *rootFS) show(skeleton *os.Root, source, destination string, extra []BindMount) error {
	if slices.ContainsFunc(extra, func(bind BindMount) bool { return filepath.Clean(bind.Destination) == destination }) {
		return nil
	}
	if !slices.ContainsFunc(extra, func(bind BindMount) bool { return beneath(bind.Destination, destination) }) {
		return root.bind(skeleton, BindMount{Source: source, Destination: destination})
	}
	entries, err := os.ReadDir(source)
	err = errors.Join(err, skeleton.MkdirAll(destination[1:], 0o755))
	for _, entry := range entries {
		from, to := filepath.Join(source, entry.Name()), filepath.Join(destination, entry.Name())
		if target, notLink := os.Readlink(from); notLink == nil {
			err = errors.Join(err, skeleton.Symlink(target, to[1:]))
		} else {
			err = errors.Join(err, root.show(skeleton, from, to, extra))
		}
	}
	return err
}

func (root *rootFS) bind(skeleton *os.Root, bind BindMount) error {
	info, err := os.Stat(bind.Source)
	if err != nil {
		return fmt.Errorf("mount at %s: %w", bind.Destination, err)
	}
	root.binds = append(root.binds, bind)
	point := filepath.Clean(bind.Destination)[1:]
	if info.IsDir() {
		return skeleton.MkdirAll(point, 0o755)
	}
	return errors.Join(skeleton.MkdirAll(filepath.Dir(point), 0o755), skeleton.WriteFile(point, nil, 0o644))
}

// beneath includes the folder itself.
func beneath(path, dir string) bool {
	return strings.HasPrefix(filepath.Clean(path)+"/", strings.TrimSuffix(filepath.Clean(dir), "/")+"/")
}
