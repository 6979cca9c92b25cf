package stack

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"dea/internal/archive"
)

// unpackOptions bound a tarball, or one layer of an image.
var unpackOptions = archive.Options{Limits: archive.Limits{Packed: 32 << 30, Unpacked: 32 << 30, Files: 2_000_000}}

// pathPattern tells a mistyped file name from an image's name, so that it is not sent to a registry.
var pathPattern = regexp.MustCompile(`^[/.~]|\.(tar|tgz|gz|xz|zst|zip)$|/$`)

// unpack makes a tree that is ready to run on, and leaves nothing if it fails.
func (c *Catalog) unpack(ctx context.Context, source string, progress io.Writer) (*tree, record, error) {
	tree, err := c.trees.create()
	if err != nil {
		return nil, record{}, err
	}
	u := &unpacker{tree: tree, progress: progress, record: record{Tree: tree.id, Source: source}}
	if err = u.fill(ctx, source); err == nil {
		err = prepare(tree)
	}
	if err != nil {
		tree.discard()
		return nil, record{}, fmt.Errorf("%s: %w", source, err)
	}
	return tree, u.record, nil
}

// An unpacker fills a tree's root, and notes in the record what it learns of the source.
type unpacker struct {
	tree     *tree
	record   record
	progress io.Writer
}

func (u *unpacker) fill(ctx context.Context, source string) error {
	info, err := os.Stat(source)
	if errors.Is(err, fs.ErrNotExist) && !pathPattern.MatchString(source) {
		return u.fromRegistry(ctx, source)
	}
	if err != nil {
		return errors.Unwrap(err) // the caller names the source
	}
	if u.record.Source, err = filepath.Abs(source); err != nil {
		return err
	}
	if !info.IsDir() {
		return u.fromTarball(ctx, source)
	}
	if isImage, err := u.fromImageFolder(ctx, source); isImage {
		return err
	}
	return u.fromFolder(ctx, source)
}

// fromTarball unpacks first and then looks at what came, since a saved image and a root filesystem are both tars.
func (u *unpacker) fromTarball(ctx context.Context, name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	fmt.Fprintln(u.progress, "Unpacking", name)
	return u.unpacked(ctx, file, func(dir string) error {
		// `tar czf rootfs.tgz rootfs` wraps everything in one folder.
		if entries, _ := os.ReadDir(dir); len(entries) == 1 && entries[0].IsDir() && !slices.Contains(systemFolders, entries[0].Name()) {
			dir = filepath.Join(dir, entries[0].Name())
		}
		if isImage, err := u.fromImageFolder(ctx, dir); isImage {
			return err
		}
		if err := os.Remove(u.tree.root()); err != nil {
			return err
		}
		return os.Rename(dir, u.tree.root())
	})
}

// unpacked lends use a scratch folder with an archive's content.
func (u *unpacker) unpacked(ctx context.Context, packed io.Reader, use func(dir string) error) error {
	dir, err := os.MkdirTemp(u.tree.dir, "scratch")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, err := archive.Unpack(ctx, packed, root, unpackOptions); err != nil {
		return err
	}
	return use(dir)
}

// fromFolder copies, so that what the operator does to the folder later cannot reach running containers.
func (u *unpacker) fromFolder(ctx context.Context, dir string) error {
	dir, err := realPath(dir)
	if err != nil {
		return err
	}
	own, err := realPath(u.tree.dir)
	if err != nil {
		return err
	}
	if strings.HasPrefix(own, strings.TrimSuffix(dir, "/")+"/") {
		return errors.New("the data folder lies inside it, so it cannot be copied there")
	}
	fmt.Fprintln(u.progress, "Copying", dir)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !slices.Contains(containersOwn, entry.Name()) {
			if err := copyTopLevel(ctx, filepath.Join(dir, entry.Name()), filepath.Join(u.tree.root(), entry.Name())); err != nil {
				return err
			}
		}
	}
	return err
}

func copyTopLevel(ctx context.Context, from, to string) error {
	if target, err := os.Readlink(from); err == nil {
		return os.Symlink(target, to)
	}
	info, err := os.Lstat(from)
	if err != nil || !info.IsDir() {
		return err
	}
	if err := cmp.Or(os.Mkdir(to, 0o700), os.Chmod(to, info.Mode().Perm())); err != nil {
		return err
	}
	source, err := os.OpenRoot(from)
	if err != nil {
		return err
	}
	defer source.Close()
	mirror, err := os.OpenRoot(to)
	if err != nil {
		return err
	}
	defer mirror.Close()
	_, err = archive.Pack(ctx, io.Discard, source, mirror, unpackOptions)
	return err
}

// fingerprint changes when a file does, or anything that would be copied from a folder.
func fingerprint(source string) (string, error) {
	source, err := realPath(source)
	if err != nil {
		return "", err
	}
	sum := sha256.New()
	err = filepath.WalkDir(source, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && filepath.Dir(name) == source && slices.Contains(containersOwn, entry.Name()) {
			return fs.SkipDir
		}
		info, err := entry.Info()
		if err == nil {
			fmt.Fprintf(sum, "%q %d %d %d\n", name, info.Mode(), info.Size(), info.ModTime().UnixNano())
		}
		return err
	})
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

func realPath(name string) (string, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(name)
}
