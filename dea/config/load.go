package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

const maxFileSize = 1 << 20

// A Note is about one key of the file.
type Note struct {
	File string
	Line int
	Key  string // such as "resources.memory_mb" or "stacks[0].name"
	Text string
}

func (n Note) String() string {
	return fmt.Sprintf("%s, line %d: %s: %s", n.File, n.Line, cmp.Or(n.Key, "the top level"), n.Text)
}

// Load reads a dea.yml over the defaults. The warnings name the keys that it knows and that do nothing here.
// The error has a line for each unknown key and wrong value.
func Load(file string) (cfg Config, warnings []Note, err error) {
	text, err := readSmallFile(file)
	if err != nil {
		return Config{}, nil, fmt.Errorf("read the configuration: %w", err)
	}
	root, err := parse(text)
	if err != nil {
		return Config{}, nil, fmt.Errorf("%s is not valid YAML: %w%s", file, err, likelyCause(string(text)))
	}
	cfg = Default()
	found := &findings{file: file}
	value{Node: root, line: root.Line, found: found}.read(cfg.keys())

	byLine := func(a, b Note) int { return a.Line - b.Line }
	slices.SortStableFunc(found.warnings, byLine)
	slices.SortStableFunc(found.mistakes, byLine)
	for _, mistake := range found.mistakes[:min(len(found.mistakes), maxMistakes)] {
		err = errors.Join(err, errors.New(mistake.String()))
	}
	if err != nil {
		return Config{}, nil, err
	}
	return cfg, found.warnings, nil
}

func readSmallFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is over the limit of 1 MB", name)
	}
	return text, err
}

// parse gives the top node of a file's one document.
func parse(text []byte) (*yaml.Node, error) {
	root := &yaml.Node{}
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
		case isEmpty(document.Content[0]):
		case !root.IsZero():
			return nil, fmt.Errorf("line %d: a second document starts here; remove the ---", document.Line)
		default:
			root = document.Content[0]
		}
	}
}

// likelyCause points out what an editor or a paste leaves unseen, for which the parser's message names no cause.
func likelyCause(text string) string {
	for i, line := range strings.Split(text, "\n") {
		var cause string
		switch {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			cause = "is indented with a tab; use spaces"
		case strings.Contains(line, "\u00a0"):
			cause = "has a no-break space; retype it"
		case strings.HasPrefix(line, "```"):
			cause = "is a Markdown fence; remove it"
		case !utf8.ValidString(line):
			cause = "is not UTF-8; save the file as UTF-8"
		default:
			continue
		}
		return fmt.Sprintf(" (line %d %s)", i+1, cause)
	}
	return ""
}

func isEmpty(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

const maxMistakes = 20

type findings struct {
	file               string
	warnings, mistakes []Note
}

// A value is a node with the key and line that lead to it.
type value struct {
	*yaml.Node
	key   string
	line  int
	found *findings
}

// A reader checks a value and stores it. Its error is reported with the value's key and line.
type reader func(value) error

// read leaves the default in place for a key with nothing after it.
func (v value) read(r reader) {
	if v.Kind == yaml.AliasNode {
		v.Node = v.Alias
	}
	if isEmpty(v.Node) || len(v.found.mistakes) > maxMistakes {
		return
	}
	if err := r(v); err != nil {
		v.refuse(err)
	}
}

func (v value) refuse(err error) {
	v.found.mistakes = append(v.found.mistakes, Note{v.found.file, v.line, v.key, err.Error()})
}

func (v value) warn(text string) {
	v.found.warnings = append(v.found.warnings, Note{v.found.file, v.line, v.key, text})
}

// members gives a mapping's values by key, with merges (<<) applied.
func (v value) members() (map[string]value, error) {
	if v.Kind != yaml.MappingNode {
		return nil, errors.New("expected lines of the form `key: value`, with a space after the colon")
	}
	member := func(name string, node *yaml.Node, line int) value {
		return value{node, strings.TrimPrefix(v.key+"."+name, "."), line, v.found}
	}
	const maxKeys = 1000 // the library compares every pair
	if len(v.Content) > 2*maxKeys {
		return nil, fmt.Errorf("over the limit of %d keys", maxKeys)
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(v.Content, 2) {
		name := pair[0].Value
		if first, twice := lines[name]; twice {
			member(name, pair[1], pair[0].Line).refuse(fmt.Errorf("also set on line %d; keep one", first))
			return nil, nil
		}
		lines[name] = pair[0].Line
	}
	var nodes map[string]yaml.Node
	if err := v.Decode(&nodes); err != nil {
		return nil, err
	}
	members := map[string]value{}
	for name, node := range nodes {
		members[name] = member(name, &node, cmp.Or(lines[name], node.Line))
	}
	return members, nil
}

type keys map[string]reader

// section reads a mapping of known keys, in the order of their names.
func section(known keys) reader {
	return func(v value) error {
		members, err := v.members()
		for _, name := range slices.Sorted(maps.Keys(members)) {
			if r, ok := known[name]; ok {
				members[name].read(r)
			} else {
				members[name].refuse(fmt.Errorf("unknown key; check its spelling and indentation (known here: %s)",
					strings.Join(slices.Sorted(maps.Keys(known)), ", ")))
			}
		}
		return err
	}
}

// list reads each item. One item alone needs no dash.
func list(item reader) reader {
	return func(v value) error {
		if v.Kind != yaml.SequenceNode {
			return item(v)
		}
		for i, node := range v.Content {
			value{node, fmt.Sprintf("%s[%d]", v.key, i), node.Line, v.found}.read(item)
		}
		return nil
	}
}

// then runs a check of the whole once its parts were read without a mistake.
func (r reader) then(check func() error) reader {
	return func(v value) error {
		before := len(v.found.mistakes)
		if err := r(v); err != nil || len(v.found.mistakes) > before {
			return err
		}
		return check()
	}
}

// ignored accepts anything, with a warning.
func ignored(why string) reader {
	return func(v value) error {
		v.warn("ignored: " + why)
		return nil
	}
}
