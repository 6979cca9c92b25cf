package source

import (
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"dea/cmd/dea/client/textfile"
)

const ignoreFile = ".cfignore"

// rule is one line of .cfignore.
type rule struct {
	pattern  string
	keep     bool // it began with !
	dirsOnly bool
	anchored bool
	nameOnly bool // it has no slash, so only a path's last part matters
}

// rules decide as the cf CLI does: the last that matches a path, or a folder above it, wins.
type rules []rule

const noRule = -1

var (
	windowsPath   = regexp.MustCompile(`\\([\pL\pN_]|$)`)
	literalBraces = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`)
)

func readRules(file io.Reader) (rules, error) {
	text, err := textfile.Read(file)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", ignoreFile, err)
	}
	var all rules
	for i, line := range strings.Split(text, "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		r := parseRule(line)
		switch {
		case textfile.Garbled(line):
			return nil, fmt.Errorf("%s line %d: %w", ignoreFile, i+1, textfile.ErrEncoding)
		case windowsPath.MatchString(line):
			return nil, fmt.Errorf(`%s line %d: %s has a backslash; separate folders with /`, ignoreFile, i+1, line)
		case slices.ContainsFunc(strings.Split(r.pattern, "/"), func(part string) bool { return !doublestar.ValidatePattern(part) }):
			return nil, fmt.Errorf(`%s line %d: %s has a [ that is empty or not closed; write \[ for the sign itself`, ignoreFile, i+1, line)
		}
		all = append(all, r)
	}
	return all, nil
}

func parseRule(line string) (r rule) {
	line, r.keep = strings.CutPrefix(line, "!")
	line, r.dirsOnly = strings.CutSuffix(line, "/")
	if strings.HasPrefix(line, "./") {
		line = line[1:]
	}
	line, r.anchored = strings.CutPrefix(line, "/")
	if strings.HasSuffix(line, "/**") {
		line += "/*" // what is inside, and not the folder itself
	}
	r.pattern = literalBraces.Replace(line)
	if r.nameOnly = !r.anchored && !strings.Contains(line, "/"); !r.anchored && !r.nameOnly {
		r.pattern = "**/" + r.pattern
	}
	return r
}

// decide returns the index of the rule that settles a path, given the one that settled its folder.
func (all rules) decide(name string, dir bool, inherited int) int {
	base := path.Base(name)
	for i := len(all) - 1; i > inherited; i-- {
		subject := name
		if all[i].nameOnly {
			subject = base
		}
		if (dir || !all[i].dirsOnly) && doublestar.MatchUnvalidated(all[i].pattern, subject) {
			return i
		}
	}
	return inherited
}

func (all rules) keeps(decided int) bool { return decided == noRule || all[decided].keep }

// mayKeepBeneath says whether a folder that is left out has to be looked into.
func (all rules) mayKeepBeneath(dir string, decided int) bool {
	return slices.ContainsFunc(all[decided+1:], func(r rule) bool {
		if !r.keep || !r.anchored {
			return r.keep
		}
		parts := strings.Split(r.pattern, "/")
		for i, folder := range strings.Split(dir, "/") {
			if i < len(parts) && parts[i] == "**" {
				return true
			}
			if i >= len(parts)-1 || !doublestar.MatchUnvalidated(parts[i], folder) {
				return false
			}
		}
		return true
	})
}
