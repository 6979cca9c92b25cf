package stack

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// Store is an agent's view of its node's stacks.
type Store struct {
	trees trees
	specs map[string]Spec

	mu    sync.Mutex
	host  hostStack
	given map[string]*Stack // what Get last returned for each name
}

// Open makes the host stack and the configured ones.
func Open(dataDir string, configured []Spec) (*Store, error) { return open("/", dataDir, configured) }

func open(hostRoot, dataDir string, configured []Spec) (*Store, error) {
	if err := os.MkdirAll(dataDir, 0o755); err != nil {
		return nil, err
	}
	dataDir, err := realPath(dataDir)
	if err != nil {
		return nil, err
	}
	s := &Store{
		trees: trees(filepath.Join(dataDir, "stacks", "trees")),
		specs: map[string]Spec{Host: {Name: Host}},
		given: map[string]*Stack{},
	}
	s.host = hostStack{root: hostRoot, dataDir: dataDir, trees: s.trees}
	for _, spec := range configured {
		if spec.PackagePath != "" {
			return nil, fmt.Errorf("stack %s: package_path is not supported", spec.Name)
		}
		s.specs[spec.Name] = spec
	}
	if _, err := s.host.current(); err != nil {
		return nil, err
	}
	return s, nil
}

func realPath(name string) (string, error) {
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(name)
}

// Get gives a stack, or ErrUnknown; "" is the default. It takes microseconds, and gives the same pointer until the
// stack changes, as the host stack does when software is installed.
func (s *Store) Get(name string) (*Stack, error) {
	name = cmp.Or(name, Host)
	spec, ok := s.specs[name]
	if !ok {
		return nil, fmt.Errorf("%w: %q (this node has %s)", ErrUnknown, name, strings.Join(s.Names(), ", "))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	base, err := s.host.current()
	if err != nil {
		return nil, err
	}
	if last := s.given[name]; last == nil || last.Tree != base.Tree {
		s.given[name] = base.named(spec)
	}
	return s.given[name], nil
}

// Names lists the stacks in order.
func (s *Store) Names() []string { return slices.Sorted(maps.Keys(s.specs)) }

// Sweep deletes the files of replaced and removed stacks that no container has mounted. Call it now and then.
func (s *Store) Sweep() error { return s.trees.sweep() }

// Close lets go of the stacks. Containers that run on them are not disturbed.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.host.tree.lock.Close()
}
