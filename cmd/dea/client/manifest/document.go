package manifest

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"

	"dea/cmd/dea/client/textfile"
)

// maxExpanded bounds the keys and items that aliases may expand a file to. Long text counts as several.
const (
	maxExpanded   = 1_000_000
	bytesPerValue = 256
)

// document is a YAML file, read as a tree of nodes so that values stay as typed and every message has a line.
type document struct {
	path     string
	root     *yaml.Node
	expanded int
	merging  map[*yaml.Node]bool
}

// entry is a key of a map, and its value with any alias followed.
type entry struct {
	key   *yaml.Node
	value *yaml.Node
}

func (e entry) name() string { return e.key.Value }

func readDocument(path string) (*document, error) {
	text, err := textfile.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	root, err := parse(text)
	if err != nil {
		return nil, explainSyntax(path, text, err)
	}
	d := &document{path: path, root: root, merging: map[*yaml.Node]bool{}}
	return d, walk(root, func(n *yaml.Node) error {
		if textfile.Garbled(n.Value) {
			return d.errorf(n, "%w", textfile.ErrEncoding)
		}
		return nil
	})
}

// parse returns the one document that is not empty, or a null.
func parse(text string) (*yaml.Node, error) {
	root := &yaml.Node{Kind: yaml.ScalarNode, Tag: nullTag, Line: 1}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, err
		case isNull(next.Content[0]):
		case !isNull(root):
			return nil, errors.New("a second YAML document starts here; remove the --- above it")
		default:
			root = next.Content[0]
		}
	}
}

const noBreakSpace = "\u00a0"

var syntaxPrefix = regexp.MustCompile(`^yaml: (line \d+: )?`)

// explainSyntax names the first line at which the text fails in this way. The parser itself names no line, or the one
// where the enclosing block began.
func explainSyntax(path, text string, err error) error {
	lines := strings.SplitAfter(text, "\n")
	at := sort.Search(len(lines)-1, func(i int) bool {
		_, sofar := parse(strings.Join(lines[:i+1], ""))
		return sofar != nil && sofar.Error() == err.Error()
	})
	cause := syntaxPrefix.ReplaceAllString(err.Error(), "")
	switch unindented := strings.TrimLeft(lines[at], " -"); {
	case strings.HasPrefix(unindented, "\t"):
		cause = "a tab is used to indent; YAML needs spaces"
	case strings.HasPrefix(unindented, "```"):
		cause = "``` is Markdown, not YAML; remove the line"
	case strings.Contains(lines[at], noBreakSpace) || at > 0 && strings.Contains(lines[at-1], noBreakSpace):
		cause += "; this line or the one above has a no-break space, so retype its spaces"
	case strings.HasPrefix(cause, "mapping values"), strings.HasPrefix(cause, "did not find expected"),
		strings.HasPrefix(cause, "found character"):
		cause += "; check the indentation, and put quotes around a value that holds punctuation"
	}
	return fmt.Errorf("%s line %d: %s", path, at+1, cause)
}

// walk visits each node where it is written, so never through an alias.
func walk(n *yaml.Node, visit func(*yaml.Node) error) error {
	for _, child := range n.Content {
		if err := walk(child, visit); err != nil {
			return err
		}
	}
	return visit(n)
}

const (
	nullTag   = "!!null"
	stringTag = "!!str"
	mergeTag  = "!!merge"
)

func isNull(n *yaml.Node) bool { return n.ShortTag() == nullTag }

func follow(n *yaml.Node) *yaml.Node {
	for n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	return n
}

func (d *document) errorf(n *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%s line %d: %w", d.path, n.Line, fmt.Errorf(format, args...))
}

func (d *document) expand(n *yaml.Node, count int) error {
	if d.expanded += count; d.expanded > maxExpanded {
		return d.errorf(n, "aliases expand the file to more than %d values", maxExpanded)
	}
	return nil
}

// entries lists a map: its own keys, then those from "<<" that it does not have. A null is an empty map.
func (d *document) entries(n *yaml.Node, what string) ([]entry, error) {
	switch {
	case isNull(n):
		return nil, nil
	case n.Kind != yaml.MappingNode:
		return nil, d.errorf(n, "%s must be lines of \"key: value\", with a space after the colon", what)
	case d.merging[n]:
		return nil, d.errorf(n, "%s is merged into itself", what)
	}
	d.merging[n] = true
	defer delete(d.merging, n)

	var all, merged []entry
	lines := map[string]int{}
	for i := 0; i < len(n.Content); i += 2 {
		e := entry{follow(n.Content[i]), follow(n.Content[i+1])}
		switch first, repeated := lines[e.name()]; {
		case e.key.Kind != yaml.ScalarNode:
			return nil, d.errorf(e.key, "a key in %s is not plain text", what)
		case e.key.ShortTag() == mergeTag:
			more, err := d.merged(e.value)
			if err != nil {
				return nil, err
			}
			merged = append(merged, more...)
		case repeated:
			return nil, d.errorf(e.key, "%q is already set on line %d; keep one", e.name(), first)
		default:
			lines[e.name()] = e.key.Line
			all = append(all, e)
		}
	}
	for _, e := range merged {
		if _, set := lines[e.name()]; !set {
			lines[e.name()] = e.key.Line
			all = append(all, e)
		}
	}
	return all, d.expand(n, 1+len(n.Content)/2+len(merged))
}

func (d *document) merged(n *yaml.Node) ([]entry, error) {
	sources := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode {
		sources = n.Content
	}
	var all []entry
	for _, source := range sources {
		more, err := d.entries(follow(source), `what "<<" merges`)
		if err != nil {
			return nil, err
		}
		all = append(all, more...)
	}
	return all, d.expand(n, len(sources))
}

// items lists a list. A null is an empty one.
func (d *document) items(e entry) ([]*yaml.Node, error) {
	if e.value.Kind != yaml.SequenceNode && !isNull(e.value) {
		return nil, d.errorf(e.key, "%s must be a list, with \"- \" before each item", e.name())
	}
	items := make([]*yaml.Node, len(e.value.Content))
	for i, item := range e.value.Content {
		items[i] = follow(item)
	}
	return items, d.expand(e.key, len(items))
}

// text is a scalar as it was typed, so 1.10 and 007 keep their digits. A null is empty.
func (d *document) text(e entry) (string, error) {
	switch {
	case e.value.Kind != yaml.ScalarNode:
		return "", d.errorf(e.key, "%s must be text, not a list or map; put quotes around the value", e.name())
	case isNull(e.value):
		return "", nil
	case !strings.HasPrefix(e.value.ShortTag(), "!!"):
		return "", d.errorf(e.key, "the value of %s starts with !, which YAML reads as a tag; put quotes around it", e.name())
	}
	return e.value.Value, d.expand(e.key, len(e.value.Value)/bytesPerValue)
}
