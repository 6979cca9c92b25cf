package manifest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"dea/cmd/dea/client/textfile"
)

// Vars fill a manifest's ((placeholders)). A later file beats an earlier one, and Values beat them all.
type Vars struct {
	Files  []string
	Values map[string]string
}

var placeholder = regexp.MustCompile(`\(\(([\pL\pN_.-]+)\)\)`)

// substitution lays variables into one document's tree, where a value cannot change the structure around it.
type substitution struct {
	doc      *document
	values   map[string]*yaml.Node
	fields   map[*yaml.Node]map[string]*yaml.Node // of the maps that a dotted name has looked into
	missing  map[string]int                       // the first line of each
	inserted int
}

func (v Vars) load() (map[string]*yaml.Node, error) {
	values := map[string]*yaml.Node{}
	for _, path := range v.Files {
		file, err := readDocument(path)
		if err != nil {
			return nil, err
		}
		entries, err := file.entries(file.root, "a file of variables")
		if err != nil {
			return nil, err
		}
		maps.Copy(values, byName(entries))
	}
	for name, value := range v.Values {
		values[name] = &yaml.Node{Kind: yaml.ScalarNode, Tag: stringTag, Value: value}
	}
	return values, nil
}

func byName(entries []entry) map[string]*yaml.Node {
	values := make(map[string]*yaml.Node, len(entries))
	for _, e := range entries {
		values[e.name()] = e.value
	}
	return values
}

func (v Vars) substitute(doc *document) error {
	values, err := v.load()
	if err != nil {
		return err
	}
	s := substitution{doc: doc, values: values, fields: map[*yaml.Node]map[string]*yaml.Node{}, missing: map[string]int{}}
	if err := walk(doc.root, s.fill); err != nil || len(s.missing) == 0 {
		return err
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(s.missing)) {
		names = append(names, fmt.Sprintf("((%s)) on line %d", name, s.missing[name]))
	}
	return fmt.Errorf("%s has no value for %s; give each with --var NAME=VALUE or --vars-file FILE",
		doc.path, strings.Join(names, ", "))
}

func (s *substitution) fill(n *yaml.Node) error {
	if n.Kind != yaml.ScalarNode {
		return nil
	}
	var filled strings.Builder
	end := 0
	for _, match := range placeholder.FindAllStringSubmatchIndex(n.Value, -1) {
		name := n.Value[match[2]:match[3]]
		value := s.find(name)
		if value == nil {
			if s.missing[name] == 0 {
				s.missing[name] = n.Line
			}
			continue
		}
		if s.inserted += len(value.Value); s.inserted > textfile.MaxBytes {
			return s.doc.errorf(n, "variables add more than the limit of 1 MB to the manifest")
		}
		if match[1]-match[0] == len(n.Value) {
			n.Kind, n.Tag, n.Style, n.Value, n.Content = value.Kind, value.Tag, value.Style, value.Value, value.Content
			return nil
		}
		if value.Kind != yaml.ScalarNode || isNull(value) {
			return s.doc.errorf(n, "((%s)) is inside other text, so it must be text or a number", name)
		}
		filled.WriteString(n.Value[end:match[0]] + value.Value)
		end = match[1]
	}
	n.Value = filled.String() + n.Value[end:]
	return nil
}

// find reads a.b as the variable of that name, else as key b of map a.
func (s *substitution) find(name string) *yaml.Node {
	if value := s.values[name]; value != nil {
		return value
	}
	var value *yaml.Node
	scope := s.values
	for key := range strings.SplitSeq(name, ".") {
		if value = scope[key]; value == nil {
			return nil
		}
		if s.fields[value] == nil {
			entries, _ := s.doc.entries(value, key) // what is not a map has no keys, and is reported as missing
			s.fields[value] = byName(entries)
		}
		scope = s.fields[value]
	}
	return value
}
