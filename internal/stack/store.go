package stack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"strings"
	"sync"
)

// Store is an agent's view of its node's stacks.
type Store struct {
	catalog *Catalog
	specs   map[string]Spec // the configured ones, and host

	mu    sync.Mutex
	host  hostStack
	given map[string]given
}

// given is what Get last returned for a name.
type given struct {
	stack *Stack
	tree  *tree // nil for the host's
}

// Open makes the host stack, and unpacks each configured package_path that is new or has changed.
func Open(dataDir string, configured []Spec) (*Store, error) { return open("/", dataDir, configured) }

func open(hostRoot, dataDir string, configured []Spec) (*Store, error) {
	if err := os.MkdirAll(dataDir, private); err != nil {
		return nil, err
	}
	dataDir, err := realPath(dataDir)
	if err != nil {
		return nil, err
	}
	catalog, err := NewCatalog(dataDir)
	if err != nil {
		return nil, err
	}
	s := &Store{
		catalog: catalog,
		specs:   map[string]Spec{Host: {Name: Host}},
		host:    hostStack{root: hostRoot, dataDir: dataDir, trees: catalog.trees},
		given:   map[string]given{},
	}
	for _, spec := range configured {
		s.specs[spec.Name] = spec
	}
	if err := catalog.configure(s.specs); err != nil {
		return nil, err
	}
	if _, err := s.host.current(); err != nil {
		return nil, err
	}
	return s, nil
}

// Get gives a stack, or ErrUnknown; "" is the default. It takes microseconds, and gives the same pointer until the
// stack changes, as when an operator replaces it or installs software on the host.
func (s *Store) Get(name string) (*Stack, error) {
	name = cmp.Or(name, Host)
	s.mu.Lock()
	defer s.mu.Unlock()
	current, err := s.find(name)
	if errors.Is(err, ErrUnknown) {
		s.give(name, given{})
		return nil, fmt.Errorf("%w: %q (this node has %s)", err, name, strings.Join(s.Names(), ", "))
	}
	if err != nil {
		return nil, fmt.Errorf("stack %s: %w", name, err)
	}
	s.give(name, current)
	return current.stack, nil
}

func (s *Store) give(name string, current given) {
	if last := s.given[name]; last != current {
		last.tree.retire()
	}
	if s.given[name] = current; current.stack == nil {
		delete(s.given, name)
	}
}

// find prefers an added stack to a configured name for the host stack.
func (s *Store) find(name string) (given, error) {
	spec, configured := s.specs[name]
	spec.Name = name
	last := s.given[name]
	r, err := s.catalog.read(name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && configured && spec.PackagePath == "":
		host, err := s.host.current()
		if err != nil || last.stack != nil && last.stack.Tree == host.Tree {
			return last, err
		}
		return given{stack: host.named(spec)}, nil
	case errors.Is(err, fs.ErrNotExist):
		return given{}, ErrUnknown
	case err != nil || last.stack != nil && last.stack.Tree == r.Tree:
		return last, err
	}
	tree, err := s.catalog.trees.hold(r.Tree)
	if now, _ := s.catalog.read(name); now.Tree != r.Tree {
		// It was replaced, and perhaps swept, before we held it.
		tree.retire()
		return s.find(name)
	}
	if err != nil {
		return given{}, err
	}
	root, err := describeRoot(tree, r.Env)
	if err != nil {
		return given{}, errors.Join(err, tree.lock.Close())
	}
	return given{root.named(r.over(spec)), tree}, nil
}

// Names lists the stacks that there are now, in order.
func (s *Store) Names() []string { return s.catalog.names(s.specs) }

// Sweep deletes the files of replaced and removed stacks that no container has mounted. Call it now and then.
func (s *Store) Sweep() error {
	s.mu.Lock()
	for name, last := range s.given {
		if last.tree == nil {
			continue
		}
		if r, err := s.catalog.read(name); errors.Is(err, fs.ErrNotExist) || err == nil && r.Tree != last.tree.id {
			s.give(name, given{})
		}
	}
	s.mu.Unlock()
	return s.catalog.sweep()
}

// Close lets go of the stacks. Containers that run on them are not disturbed.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.host.tree.lock.Close()
	for _, last := range s.given {
		if last.tree != nil {
			err = errors.Join(err, last.tree.lock.Close())
		}
	}
	return err
}

// configure brings the records that come from dea.yml in line with it.
func (c *Catalog) configure(specs map[string]Spec) error {
	for _, name := range c.names(specs) {
		r, _ := c.read(name) // a missing or damaged record has no fingerprint
		var err error
		if source := specs[name].PackagePath; source != "" {
			err = c.unpackIfChanged(name, source, r.Fingerprint)
		} else if r.Fingerprint != "" {
			err = os.Remove(c.path("names", name))
		}
		if err != nil {
			return fmt.Errorf("the package_path of stack %s: %w", name, err)
		}
	}
	if maps.Equal(specs, c.configured()) {
		return nil
	}
	return saveJSON(c.path("configured.json"), specs)
}

func (c *Catalog) unpackIfChanged(name, source, last string) error {
	now, err := fingerprint(source)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: correct it, or leave it out to run this stack's apps on the host's own /usr", err)
	}
	if err != nil || now == last {
		return err
	}
	tree, r, err := c.unpack(context.Background(), source, io.Discard)
	if err != nil {
		return err
	}
	r.Fingerprint = now
	return c.publish(name, tree, r)
}
