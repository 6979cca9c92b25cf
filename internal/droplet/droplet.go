// Package droplet owns a node's unpacked droplets. Each is unpacked once, into a layer that never changes and that
// every instance mounts as the lower folder of its /home/vcap. A Store is safe for concurrent use.
//
// A layer is built under a temporary name and renamed when it is whole, so a kill never leaves half of one. It is not
// synced then, which would slow every push. It is marked with the current boot instead, and is trusted in another boot
// only if a later Reap has flushed it to disk. Whatever is not trusted is downloaded again.
package droplet

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"dea/internal/stack"
)

// Layout says how a droplet is started.
type Layout int

const (
	// LayoutDiego is what we write: profile.d, app/.profile.d and app/.profile are sourced before the command.
	LayoutDiego Layout = iota
	// Layout2017 has only app/.profile.d/*.sh before the command.
	Layout2017
	// Layout2013 has its command baked into ./startup.
	Layout2013
)

// StagingInfo is staging_info.yml, at a droplet's root. Any field may be empty.
type StagingInfo struct {
	DetectedBuildpack string `yaml:"detected_buildpack"`
	StartCommand      string `yaml:"start_command"`
	Platform          string `yaml:"platform,omitempty"` // ours: the stack.Stack's that built it
}

// Droplet is one hold on a layer, which is not reaped until Release.
type Droplet struct {
	StagingInfo
	SHA1      string
	Dir       string // the layer: owned by stack.UserID, with real folders app, tmp and logs
	Layout    Layout
	StateFile string // droplet.yaml's state_file, as a local path from /home/vcap; or empty

	release func()
}

// Release ends the hold. Calling it again does nothing.
func (d *Droplet) Release() { d.release() }

const (
	stagingInfoName = "staging_info.yml"
	maxYAMLBytes    = 1 << 20
)

// write replaces whatever a buildpack left under the file's name.
func (info StagingInfo) write(home *os.Root) error {
	text, err := yaml.Marshal(info)
	if err != nil {
		return err
	}
	if err := home.RemoveAll(stagingInfoName); err != nil {
		return err
	}
	file, err := home.OpenFile(stagingInfoName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

// describe reads what a layer says of itself. Nothing else writes to a layer, so a check holds until the open.
func describe(home *os.Root) (d Droplet, err error) {
	var buildpackPath string
	if err := readYAML(home, stagingInfoName, map[string]*string{
		"detected_buildpack": &d.DetectedBuildpack, "start_command": &d.StartCommand, "platform": &d.Platform,
		"buildpack_path": &buildpackPath,
	}); err != nil {
		return d, fmt.Errorf("the droplet's %s: %w", stagingInfoName, err)
	}
	if err := readYAML(home, "droplet.yaml", map[string]*string{"state_file": &d.StateFile}); err != nil {
		return d, fmt.Errorf("the droplet's droplet.yaml: %w", err)
	}
	if d.StateFile != "" {
		d.StateFile = path.Join(".", d.StateFile)
		if !filepath.IsLocal(d.StateFile) {
			return d, errors.New("the droplet's droplet.yaml: state_file must lie under /home/vcap")
		}
	}
	startup, err := home.Lstat("startup")
	switch {
	case buildpackPath != "":
		d.Layout = Layout2017
	case err == nil && startup.Mode().IsRegular() && d.StartCommand == "" && d.Platform == "":
		d.Layout = Layout2013
	}
	return d, nil
}

// readYAML fills in the wanted top-level keys of a file, which may be absent.
func readYAML(home *os.Root, name string, wanted map[string]*string) error {
	switch info, err := home.Lstat(name); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case info.Size() > maxYAMLBytes:
		return errors.New("it is over the limit of 1 MB")
	}
	text, err := home.ReadFile(name)
	if err != nil {
		return err
	}
	// Only scalars are decoded: for a map, the library takes time that grows with the square of its size.
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return err
	}
	if len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null" {
		return nil
	}
	top := document.Content[0]
	if top.Kind != yaml.MappingNode {
		return errors.New("it is not a map of keys to values")
	}
	for i := 0; i < len(top.Content); i += 2 {
		key, value := top.Content[i], top.Content[i+1]
		field := wanted[key.Value]
		if field == nil {
			continue
		}
		delete(wanted, key.Value)
		if value.Kind == yaml.AliasNode {
			value = value.Alias
		}
		if value.Kind != yaml.ScalarNode || value.Decode(field) != nil || strings.ContainsRune(*field, 0) {
			return fmt.Errorf("line %d: %s must be text", key.Line, key.Value)
		}
	}
	return nil
}

// furnish gives a layer the folders that a start relies on, so that it need create nothing.
func furnish(home *os.Root) error {
	if info, err := home.Lstat("app"); err == nil && !info.IsDir() {
		return errors.New("the droplet's app is not a folder")
	}
	for _, name := range []string{".", "app", "tmp", "logs"} {
		mode := fs.FileMode(0o755)
		info, err := home.Lstat(name)
		if err == nil && info.IsDir() {
			mode = info.Mode() | 0o700
		} else {
			err = errors.Join(home.RemoveAll(name), home.Mkdir(name, mode))
		}
		if err := errors.Join(err, home.Chown(name, stack.UserID, stack.UserID), home.Chmod(name, mode)); err != nil {
			return err
		}
	}
	return nil
}
