package source

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"strings"

	"dea/controller/store"
	"dea/internal/api"
	"dea/internal/spool"
)

const maxListingBytes = 512 * api.MaxPackageFiles

// Upload is one push. Once Receive has returned, it is safe for concurrent use.
type Upload struct {
	api.Push // without the app's files

	store    *store.Store
	scratch  spool.Spool
	files    *spool.Table[api.Hash, listed]
	bytes    int64
	sent     *spool.Table[api.Hash, api.Hash]
	contents *bufio.Reader
	index    *index
}

// App is the tree of the app's own files. A local buildpack's tree is its place in the push's list.
const App = -1

// listed is a file of a tree. Only one with content has a hash.
type listed struct {
	api.File
	Tree int
}

// Begin reads and checks a push's first line, and none of its contents. The caller closes the result.
func Begin(into *store.Store, body io.Reader) (*Upload, error) {
	u := &Upload{store: into}
	u.files, u.sent = spool.NewTable(&u.scratch, func(f listed) api.Hash { return f.Hash }), spool.NewSet[api.Hash](&u.scratch)
	err := u.readHeader(body)
	if err = cmp.Or(u.scratch.Err(), err); err != nil {
		u.Close()
		return nil, err
	}
	return u, nil
}

// Close frees the listing.
func (u *Upload) Close() { u.scratch.Close() }

func (u *Upload) readHeader(body io.Reader) (err error) {
	type place struct {
		Tree int
		Path api.Name
	}
	places := spool.NewSet[place](&u.scratch)
	list := func(tree int, file api.File) error {
		twin, known := listed{}, false
		if file.HasContent() {
			twin, known = u.files.Get(file.Hash)
		} else {
			file.Hash = api.Hash{}
		}
		switch at := (place{tree, file.Path}); {
		case u.files.Len() == api.MaxPackageFiles:
			return invalidf("the app is over the limit of %d files; leave some out with .cfignore", api.MaxPackageFiles)
		case !validPath(string(file.Path)) || strings.ContainsRune(string(file.Link), 0):
			return invalidf("%.200q is not a clean path within the app", file.Path)
		case places.Has(at):
			return invalidf("%.200q is listed twice", file.Path)
		case file.Size < 0 || file.HasContent() && (file.Hash == api.Hash{} || known && twin.Size != file.Size):
			return errSize(file)
		case file.Size > api.MaxPackageBytes-u.bytes:
			return invalidf("the app is over the limit of %d GB; leave some files out with .cfignore", api.MaxPackageBytes>>30)
		default:
			places.Add(at)
			u.files.Add(listed{file, tree})
			u.bytes += file.Size
			return nil
		}
	}
	u.Push, u.contents, err = api.ReadPushHeader(body, maxListingBytes, func(file api.File) error { return list(App, file) }, u.expect)
	if _, worded := errors.AsType[InvalidError](err); worded {
		return err
	} else if err != nil {
		return invalidf("the push's first line is refused: %.200s", err)
	}
	if u.files.Len() == 0 {
		return invalidf("the app has no files; check its path and .cfignore")
	}
	for tree, buildpack := range u.Buildpacks {
		for _, file := range buildpack.Files {
			if err := list(tree, file); err != nil {
				return err
			}
		}
	}
	return nil
}

func (u *Upload) expect(hash api.Hash) error {
	switch {
	case u.sent.Has(hash):
		return invalidf("the content %x is sent twice", hash)
	case u.sent.Len() == api.MaxPackageFiles:
		return invalidf("more contents are sent than an app may have files")
	}
	u.sent.Add(hash)
	return nil
}

func errSize(file api.File) error {
	return invalidf("the size of %.200q does not go with its hash", file.Path)
}

// validPath is fs.ValidPath for names that need not be UTF-8.
func validPath(name string) bool {
	return name != "." && !strings.ContainsRune(name, 0) && fs.ValidPath(strings.ToValidUTF8(name, "?"))
}
