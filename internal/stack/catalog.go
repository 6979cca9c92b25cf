package stack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// Catalog is the stacks in a data folder, as an operator changes them. It needs no agent, and a running one sees its
// changes at once.
//
//	stacks/names/NAME       a record, replaced in one step
//	stacks/trees/ID/root    the files that a record names
//	stacks/configured.json  the stacks of the dea.yml that an agent last started with
type Catalog struct {
	dataDir string
	trees   trees
}

// A record says which tree has a name, and what the tree cannot say itself.
type record struct {
	Tree   string   `json:"tree"`
	Source string   `json:"source"`
	Digest string   `json:"digest,omitempty"` // of an image
	Env    []string `json:"env,omitempty"`    // of an image
	// Fingerprint is set for a package_path alone, and tells whether that has changed since it was unpacked.
	Fingerprint string `json:"fingerprint,omitempty"`
	HerokuStack string `json:"heroku_stack,omitempty"`
	CFStack     string `json:"cf_stack,omitempty"`
}

// Listing describes a stack to an operator.
type Listing struct {
	Name        string `json:"name"`
	Platform    string `json:"platform"`
	HerokuStack string `json:"heroku_stack"`
	CFStack     string `json:"cf_stack"`
	Source      string `json:"source"`
	Digest      string `json:"digest,omitempty"`
}

// NewCatalog touches nothing.
func NewCatalog(dataDir string) (*Catalog, error) {
	dataDir, err := filepath.Abs(dataDir)
	if err != nil {
		return nil, err
	}
	return &Catalog{dataDir, trees(filepath.Join(dataDir, "stacks", "trees"))}, nil
}

func (c *Catalog) path(names ...string) string {
	return filepath.Join(c.dataDir, "stacks", filepath.Join(names...))
}

// Add unpacks spec.PackagePath, which may also name an image in a registry, and gives it spec.Name. A stack of that
// name is replaced if its droplets will run on the new one.
func (c *Catalog) Add(ctx context.Context, spec Spec, progress io.Writer) (Listing, error) {
	if err := c.checkChangeable(spec.Name); err != nil {
		return Listing{}, err
	}
	tree, r, err := c.unpack(ctx, spec.PackagePath, progress)
	if err != nil {
		return Listing{}, err
	}
	r.HerokuStack, r.CFStack = spec.HerokuStack, spec.CFStack
	added := c.listing(spec.Name, r, Spec{})
	if old, err := c.read(spec.Name); err == nil {
		if was := c.listing(spec.Name, old, Spec{}).Platform; was != added.Platform {
			tree.discard()
			return Listing{}, fmt.Errorf("%s is %s and its apps would not start on %s: choose another name, or remove that stack first", spec.Name, was, added.Platform)
		}
	}
	if err := c.publish(spec.Name, tree, r); err != nil {
		return Listing{}, err
	}
	return added, c.sweep()
}

// Remove takes a stack's name away. It says whether the files are gone too; they stay while anything uses them.
func (c *Catalog) Remove(name string) (deleted bool, err error) {
	if err := c.checkChangeable(name); err != nil {
		return false, err
	}
	r, _ := c.read(name) // a damaged record can be removed too
	if err := os.Remove(c.path("names", name)); errors.Is(err, fs.ErrNotExist) {
		if _, configured := c.configured()[name]; configured {
			return false, fmt.Errorf("%s comes from dea.yml: remove it there, and restart the agent", name)
		}
		return false, fmt.Errorf("%w in %s: %q; see dea stack list", ErrUnknown, c.dataDir, name)
	} else if err != nil {
		return false, err
	}
	if err := c.sweep(); err != nil {
		return false, err
	}
	_, err = os.Stat(c.trees.root(r.Tree))
	return err != nil, nil
}

// List gives every stack, by name.
func (c *Catalog) List() ([]Listing, error) {
	if _, err := os.ReadDir(c.path("names")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	configured := c.configured()
	var all []Listing
	for _, name := range c.names(configured) {
		switch r, err := c.read(name); {
		case err == nil:
			all = append(all, c.listing(name, r, configured[name]))
		case errors.Is(err, fs.ErrNotExist):
			all = append(all, listingOf(readRelease(os.DirFS("/")).stack().named(configured[name]), "this machine's /usr"))
		case errors.Is(err, errDamaged):
			all = append(all, Listing{Name: name, Source: err.Error()})
		default:
			return nil, err
		}
	}
	return all, nil
}

func (c *Catalog) listing(name string, r record, spec Spec) Listing {
	spec.Name = name
	l := listingOf(releaseOf(c.trees.root(r.Tree)).stack().named(r.over(spec)), r.Source)
	l.Digest = r.Digest
	return l
}

func listingOf(s *Stack, source string) Listing {
	return Listing{Name: s.Name, Platform: s.Platform, HerokuStack: s.HerokuStack, CFStack: s.CFStack, Source: source}
}

// over gives the values that a stack was added with, and else those of dea.yml.
func (r record) over(spec Spec) Spec {
	spec.HerokuStack, spec.CFStack = cmp.Or(r.HerokuStack, spec.HerokuStack), cmp.Or(r.CFStack, spec.CFStack)
	return spec
}

func (c *Catalog) checkChangeable(name string) error {
	if name == Host {
		return errors.New("host is this machine's own stack, and cannot be replaced or removed")
	}
	if c.configured()[name].PackagePath != "" {
		return fmt.Errorf("%s comes from dea.yml: change it there, and restart the agent", name)
	}
	return CheckName(name)
}

// configured always has the host stack.
func (c *Catalog) configured() map[string]Spec {
	specs := map[string]Spec{Host: {Name: Host}}
	if saved, err := os.ReadFile(c.path("configured.json")); err == nil {
		_ = json.Unmarshal(saved, &specs) // the agent's next start writes it again
	}
	return specs
}

// names gives the names that have a record and those that are configured, in order.
func (c *Catalog) names(configured map[string]Spec) []string {
	names := slices.Collect(maps.Keys(configured))
	entries, _ := os.ReadDir(c.path("names")) // absent until a stack is added
	for _, entry := range entries {
		if CheckName(entry.Name()) == nil {
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

var errDamaged = errors.New("its record is damaged: add it again")

// read fails with fs.ErrNotExist for a name with no record.
func (c *Catalog) read(name string) (r record, err error) {
	if CheckName(name) != nil {
		return r, fs.ErrNotExist
	}
	saved, err := os.ReadFile(c.path("names", name))
	if err != nil {
		return r, err
	}
	if json.Unmarshal(saved, &r) != nil || CheckName(r.Tree) != nil {
		return record{}, errDamaged
	}
	return r, nil
}

// publish names a finished tree, once all of it is on the disk, and lets go of it.
func (c *Catalog) publish(name string, tree *tree, r record) error {
	defer tree.lock.Close()
	if err := unix.Syncfs(int(tree.lock.Fd())); err != nil {
		return fmt.Errorf("write %s to the disk: %w", tree.dir, err)
	}
	return saveJSON(c.path("names", name), r)
}

func saveJSON(file string, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), private); err != nil {
		return err
	}
	if err := renameio.WriteFile(file, content, 0o600, renameio.WithTempDir(filepath.Dir(file))); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(file))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (c *Catalog) sweep() error { return c.trees.sweep(c.namedTrees) }

func (c *Catalog) namedTrees() ([]string, error) {
	entries, err := os.ReadDir(c.path("names"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var ids []string
	for _, entry := range entries {
		r, err := c.read(entry.Name())
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errDamaged) {
			return nil, err
		}
		ids = append(ids, r.Tree)
	}
	return ids, nil
}
