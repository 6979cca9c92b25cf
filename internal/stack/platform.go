package stack

import (
	"cmp"
	"fmt"
	"io/fs"
	"regexp"
	"runtime"
	"strings"
)

// release is a distribution and its version, as os-release(5) gives them.
type release struct{ id, version string }

var notPlain = regexp.MustCompile(`[^\w. -]+`)

func readRelease(root fs.FS) release {
	text, err := fs.ReadFile(root, "etc/os-release")
	if err != nil {
		text, _ = fs.ReadFile(root, "usr/lib/os-release") // a root may have neither
	}
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		// The value is shown to operators and developers, and an image may hold anything.
		fields[key] = fmt.Sprintf("%.64s", notPlain.ReplaceAllString(value, ""))
	}
	r := release{cmp.Or(fields["ID"], "linux"), cmp.Or(fields["VERSION_ID"], fields["VERSION_CODENAME"])}
	// Point releases keep binaries working, and must not strand droplets.
	parts := strings.Split(r.version, ".")
	switch {
	case r.id == "alpine" && len(parts) > 2:
		r.version = parts[0] + "." + parts[1]
	case r.id == "rhel" || strings.Contains(fields["ID_LIKE"], "rhel"):
		r.version = parts[0]
	}
	return r
}

// stack is one of this release, as yet with no files.
func (r release) stack() Stack {
	s := Stack{Dirs: map[string]string{}, Links: map[string]string{}}
	s.Platform = strings.TrimSpace(r.id+" "+r.version) + " " + runtime.GOARCH
	s.HerokuStack, s.CFStack = r.buildpackStacks()
	return s
}

// buildpackStacks gives the STACK and CF_STACK to show. Buildpacks pick prebuilt binaries by them and refuse names
// that they do not know, so these are the newest whose C library is no newer than the distribution's.
func (r release) buildpackStacks() (heroku, cf string) {
	switch r {
	case release{"ubuntu", "18.04"}, release{"debian", "10"}:
		return "heroku-18", "cflinuxfs3"
	case release{"ubuntu", "20.04"}, release{"debian", "11"}:
		return "heroku-20", "cflinuxfs3"
	case release{"ubuntu", "22.04"}, release{"debian", "12"}:
		return "heroku-22", "cflinuxfs4"
	}
	return "heroku-24", "cflinuxfs4"
}

// named gives the stack as a spec names it.
func (s Stack) named(spec Spec) *Stack {
	s.Name = spec.Name
	switch {
	case strings.HasPrefix(s.Name, "heroku-"):
		s.HerokuStack = s.Name
	case strings.HasPrefix(s.Name, "cflinuxfs"):
		s.CFStack = s.Name
	}
	s.HerokuStack = cmp.Or(spec.HerokuStack, s.HerokuStack)
	s.CFStack = cmp.Or(spec.CFStack, s.CFStack)
	return &s
}
