package site

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/tg123/go-htpasswd"
	"go.yaml.in/yaml/v3"
)

// settings is a Staticfile.
type settings struct {
	Root       string               `yaml:"root"`
	PushState  toggle               `yaml:"pushstate"`
	Directory  toggle               `yaml:"directory"`
	DotFiles   toggle               `yaml:"host_dot_files"`
	ForceHTTPS toggle               `yaml:"force_https"`
	HSTS       toggle               `yaml:"http_strict_transport_security"`
	Others     map[string]yaml.Node `yaml:",inline"`
}

// toggle takes the words that Staticfiles use for on and off.
type toggle bool

func (t *toggle) UnmarshalYAML(node *yaml.Node) error {
	switch strings.ToLower(node.Value) {
	case "true", "enabled", "visible", "on", "yes":
		*t = true
	case "false", "disabled", "hidden", "off", "no":
	default:
		return fmt.Errorf("line %d: %q is neither true nor false", node.Line, node.Value)
	}
	return nil
}

func readSettings(app fs.FS, log io.Writer) (settings, error) {
	var s settings
	text, err := fs.ReadFile(app, "Staticfile")
	if err == nil {
		err = yaml.Unmarshal(text, &s)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, fmt.Errorf("read Staticfile: %w", err)
	}
	for _, key := range slices.Sorted(maps.Keys(s.Others)) {
		fmt.Fprintf(log, " !     Staticfile: %s is not supported, and has no effect\n", key)
	}
	s.Root = cmp.Or(strings.TrimPrefix(path.Clean("/"+cmp.Or(s.Root, usualRoot(app))), "/"), ".")
	if info, err := fs.Stat(app, s.Root); err != nil || !info.IsDir() {
		return s, fmt.Errorf("the root in Staticfile, %s, is not a folder of the app: build it before you push", s.Root)
	}
	return s, nil
}

func usualRoot(app fs.FS) string {
	for _, dir := range []string{".", "public", "www"} {
		if _, err := fs.Stat(app, path.Join(dir, index)); err == nil {
			return dir
		}
	}
	return "."
}

// hashes leaves out plain text, as which the library would take a hash of any kind that it does not know.
var hashes = []htpasswd.PasswdParser{htpasswd.AcceptMd5, htpasswd.AcceptSha, htpasswd.AcceptBcrypt, htpasswd.AcceptSsha, htpasswd.AcceptCryptSha}

var commentOrMark = regexp.MustCompile(`(?m)^#.*|^\x{feff}`)

// readPasswords returns nil for a site that is open to all.
func readPasswords(app fs.FS) (*htpasswd.File, error) {
	text, err := fs.ReadFile(app, "Staticfile.auth")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	bad := false // the library's errors quote the line, which is a secret
	passwords, err := htpasswd.NewFromReader(bytes.NewReader(commentOrMark.ReplaceAll(text, nil)), hashes, func(error) { bad = true })
	if bad || err != nil {
		return nil, errors.New("a line of Staticfile.auth is not user:hash: write the file with htpasswd -B")
	}
	return passwords, nil
}
