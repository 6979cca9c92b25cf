package stager

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"dea/buildpacks"
	"dea/internal/form"
	"dea/internal/protocol"
)

// source is where a buildpack comes from. Exactly one of builtin, admin, git and archive is set.
type source struct {
	name string // holds no secret

	builtin *buildpacks.Builtin
	admin   *protocol.AdminBuildpack
	archive *url.URL
	git     *url.URL
	ref     string // of git
}

var (
	archivePath = form.Of(`(?i)\.(zip|tgz|tar\.gz|tar)$|/(tar|zip)ball(/|$)`)
	// plainRef can be taken for neither an option, a refspec nor a revision expression.
	plainRef = form.Of(`^[\pL\pN_][\pL\pN_./+@#=,-]*$`)
)

func builtinSource(b *buildpacks.Builtin) source { return source{name: b.Name, builtin: b} }

func adminSource(admin *protocol.AdminBuildpack) source { return source{name: admin.Key, admin: admin} }

// parseSource takes an admin buildpack's key, a built-in name or a URL. Its errors never quote a URL.
func parseSource(text string, admins []protocol.AdminBuildpack) (source, error) {
	for i := range admins {
		if admins[i].Key == text {
			return adminSource(&admins[i]), nil
		}
	}
	if b := buildpacks.Named(text); b != nil {
		return builtinSource(b), nil
	}
	if !strings.ContainsAny(text, ":@") {
		return source{}, fmt.Errorf("no buildpack is named %.100q: give one of %s, or a git or archive URL", text, strings.Join(buildpacks.Names(), ", "))
	}
	address, err := url.Parse(text)
	if err != nil || address.Hostname() == "" || address.Scheme != "https" && address.Scheme != "http" && address.Scheme != "git" {
		return source{}, errors.New("a buildpack's URL must be well formed and begin with https://, http:// or git://")
	}
	ref := address.Fragment
	address.Fragment, address.RawFragment = "", ""
	name := (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String()
	switch {
	case len(name)+len(ref) > 1000:
		return source{}, errors.New("a buildpack's URL is over the limit of 1,000 bytes")
	case address.Scheme != "git" && archivePath.MatchString(address.Path):
		return source{name: name, archive: address}, nil
	case ref == "":
	case plainRef.MatchString(ref):
		name += "#" + ref
	default:
		return source{}, fmt.Errorf("%q is not the name of a branch, a tag or a commit", ref)
	}
	return source{name: name, git: address, ref: cmp.Or(ref, "HEAD")}, nil
}
