package stager

import (
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"dea/internal/form"
)

// maxTextBytes bounds a Procfile or a .buildpacks file.
const maxTextBytes = 1 << 20

// textLine is a line that says something, without the blanks around it.
type textLine struct {
	number int
	text   string
}

var lineBreak = regexp.MustCompile(`\r*\n|\r`)

// meaningfulLines leaves out blank lines and comments.
func meaningfulLines(raw []byte) ([]textLine, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), raw)
	if err != nil {
		return nil, err
	}
	var lines []textLine
	for i, text := range lineBreak.Split(strings.ToValidUTF8(string(decoded), "\ufffd"), -1) {
		text = strings.TrimSpace(text)
		if text == "" || text == "---" || strings.HasPrefix(text, "#") || strings.HasPrefix(text, "//") {
			continue
		}
		if strings.ContainsAny(text, "\x00\ufffd") {
			return nil, fmt.Errorf("line %d is not UTF-8 text: save the file as UTF-8", i+1)
		}
		lines = append(lines, textLine{i + 1, text})
	}
	return lines, nil
}

var processName = form.Of(`^[A-Za-z0-9_-]{1,63}$`)

// parseProcfile gives each process type's command. Of two lines for one type the later wins, as on Heroku.
func parseProcfile(raw []byte, app fs.FS) (processes map[string]string, warnings []string, err error) {
	lines, err := meaningfulLines(raw)
	if err != nil {
		return nil, nil, err
	}
	processes = map[string]string{}
	for _, line := range lines {
		name, command, found := strings.Cut(line.text, ":")
		name, command = strings.TrimSpace(name), strings.TrimSpace(withoutSlashComment(command))
		switch {
		case !found || !processName.MatchString(name):
			return nil, nil, fmt.Errorf("line %d must be a name (letters, digits, - and _), a colon and a command, such as \"web: ./server\"", line.number)
		case command == "":
			return nil, nil, fmt.Errorf("line %d has no command after %q", line.number, name+":")
		case strings.Contains(command, "\u00a0"):
			return nil, nil, fmt.Errorf("line %d has a no-break space, as text from a web page may: type its blanks again", line.number)
		}
		// These two mean something to the platform, and nobody means another thing by "Web".
		if lower := strings.ToLower(name); lower == "web" || lower == "release" {
			name = lower
		}
		if _, repeated := processes[name]; repeated {
			warnings = append(warnings, fmt.Sprintf("line %d replaces an earlier %q", line.number, name))
		}
		processes[name] = withoutYAMLQuotes(command, app)
	}
	return processes, warnings, nil
}

// beforeSlashComment steps over what a shell takes as quoted, up to the first // that is a word of its own.
var beforeSlashComment = regexp.MustCompile(`^((?:[^\\'"]|\\.|'[^']*'|"(?:[^\\"]|\\.)*")*?)[ \t]//(?:[ \t]|$)`)

// withoutSlashComment serves Procfiles from Dokku. A comment that begins with # is left to the shell.
func withoutSlashComment(command string) string {
	if match := beforeSlashComment.FindStringSubmatch(command); match != nil {
		return match[1]
	}
	return command
}

// withoutYAMLQuotes serves Procfiles from Cloud Foundry, which reads them as YAML. To a shell, a whole command in
// quotes is one program's name, so it is left alone only where the app has a file of that name.
func withoutYAMLQuotes(command string, app fs.FS) string {
	if !strings.ContainsAny(command[:1], `"'`) || command[len(command)-1] != command[0] {
		return command
	}
	// In brackets, because the parser ignores what follows a document's only value.
	var list []string
	if len(command) > maxCommandBytes || yaml.Unmarshal([]byte("["+command+"]"), &list) != nil || len(list) != 1 {
		return command
	}
	inner := list[0]
	if _, err := fs.Stat(app, strings.TrimPrefix(inner, "./")); err == nil || inner == "" || strings.ContainsRune(inner, 0) {
		return command
	}
	return inner
}
