package stack

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
)

// An entry is a plain file's bytes, or a symlink's target.
type entry struct {
	content string
	link    bool
}

// etcFiles are entries by their path beneath /etc.
type etcFiles map[string]entry

var (
	vcapUser  = fmt.Sprintf("vcap:x:%d:%d:vcap:/home/vcap:/bin/bash\n", UserID, UserID)
	vcapGroup = fmt.Sprintf("vcap:x:%d:\n", UserID)
)

// baseEtc is what the /etc of every stack holds.
func baseEtc() etcFiles {
	return etcFiles{
		"passwd":      {content: "root:x:0:0:root:/root:/bin/bash\n" + vcapUser + "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"},
		"group":       {content: "root:x:0:\n" + vcapGroup + "nogroup:x:65534:\n"},
		"hosts":       {content: "127.0.0.1 localhost\n"},
		"resolv.conf": {},
	}
}

// write puts the entries in a folder, readable by all whatever the umask.
func (files etcFiles) write(etc *os.Root) error {
	made := map[string]bool{".": true}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := makeParents(etc, name, made); err != nil {
			return err
		}
		if err := files[name].write(etc, name); err != nil {
			return err
		}
	}
	return nil
}

func (e entry) write(etc *os.Root, name string) error {
	if e.link {
		return etc.Symlink(e.content, name)
	}
	// An image's resolv.conf is often a link.
	if err := etc.RemoveAll(name); err != nil {
		return err
	}
	if err := etc.WriteFile(name, []byte(e.content), 0o644); err != nil {
		return err
	}
	return etc.Chmod(name, 0o644)
}

func makeParents(root *os.Root, name string, made map[string]bool) error {
	dir := path.Dir(name)
	if made[dir] {
		return nil
	}
	made[dir] = true
	if err := makeParents(root, dir, made); err != nil {
		return err
	}
	return makePublicDir(root, dir)
}

func makePublicDir(root *os.Root, name string) error {
	const public fs.FileMode = 0o755
	if err := root.MkdirAll(name, public); err != nil {
		return err
	}
	return root.Chmod(name, public)
}
