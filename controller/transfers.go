package controller

import (
	"bufio"
	"crypto/hmac"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"dea/controller/scheduler"
	"dea/controller/source"
	"dea/controller/store"
	"dea/internal/archive"
	"dea/internal/protocol"
	"dea/internal/wait"
)

const (
	// urlLife outlasts a build, whose last step is the upload.
	urlLife = buildLimit
	// uploadPart is the name that the protocol gives a droplet's part, and a cache's.
	uploadPart = "upload[droplet]"
	// downloadBytes is the memory that all downloads together may hold.
	downloadBytes = 8 * store.ReaderBytes
)

func blobPath(blob store.Blob) string    { return fmt.Sprintf("/blobs/stored/%s/%d", blob.ID, blob.Size) }
func buildPath(task, what string) string { return "/blobs/builds/" + task + "/" + what }
func cachePath(id protocol.AppID, stack string) string {
	return "/blobs/caches/" + string(id) + "/" + url.PathEscape(stack)
}

// sign makes a URL that is good for one method on one path, for a while. Agents add to the query, so it is not signed.
func (l *leader) sign(method, path string) string {
	return l.signUntil(method, path, time.Now().Add(urlLife))
}

func (l *leader) signUntil(method, path string, expiry time.Time) string {
	expires := strconv.FormatInt(expiry.Unix(), 10)
	return l.URL() + path + "?expires=" + expires + "&signature=" + l.signature(method, path, expires)
}

func (l *leader) signature(method, path, expires string) string {
	mac := hmac.New(sha256.New, []byte(l.install.BlobKey))
	fmt.Fprintf(mac, "%s\n%s\n%s", method, path, expires)
	return hex.EncodeToString(mac.Sum(nil))
}

func (l *leader) verify(r *http.Request) error {
	query := r.URL.Query()
	want := l.signature(r.Method, r.URL.EscapedPath(), query.Get("expires"))
	if !hmac.Equal([]byte(query.Get("signature")), []byte(want)) {
		return refusef(http.StatusForbidden, "the URL's signature is wrong")
	}
	if expires, err := strconv.ParseInt(query.Get("expires"), 10, 64); err != nil || time.Now().Unix() > expires {
		return refusef(http.StatusForbidden, "the URL has expired")
	}
	return nil
}

// completeStart adds what differs from one start to the next.
func (l *leader) completeStart(start scheduler.Start) protocol.Start {
	message := start.Message
	message.DropletURL = l.sign(http.MethodGet, message.DropletURL)
	message.Services, message.Env, message.Egress = l.supply(message.Services, message.Env)
	message.Env = processEnv(start.Process, *message.Index, message.Env)
	message.LogTicket = l.logTicket(start.Node, message.App)
	message.Discovery = l.discovery(message)
	return message
}

func (l *leader) serveBlob(w http.ResponseWriter, r *http.Request) error {
	size, err := strconv.ParseInt(r.PathValue("size"), 10, 64)
	if err != nil {
		return err
	}
	return l.download(w, r, size, func(to io.Writer) error {
		w.Header().Set("Content-Length", r.PathValue("size"))
		return l.term.CopyBlob(to, store.Blob{ID: r.PathValue("id"), Size: size})
	})
}

func (l *leader) findBuild(r *http.Request) (*build, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b := l.builds[r.PathValue("task")]; b != nil {
		return b, nil
	}
	return nil, refusef(http.StatusNotFound, "the build is over")
}

func (l *leader) servePackage(w http.ResponseWriter, r *http.Request) error {
	b, err := l.findBuild(r)
	if err != nil {
		return err
	}
	return l.download(w, r, store.ReaderBytes, func(to io.Writer) error { return b.push.WritePackage(to, source.App, b.created) })
}

// download waits its turn for memory to hold so many bytes, or as many of them as a reader does. It cuts the connection
// if it fails half way, so that a part never looks whole.
func (l *leader) download(w http.ResponseWriter, r *http.Request, size int64, write func(io.Writer) error) error {
	held := min(max(size, store.ChunkSize), store.ReaderBytes)
	if l.downloads.Acquire(r.Context(), held) != nil {
		panic(http.ErrAbortHandler)
	}
	defer l.downloads.Release(held)
	w.Header().Set("Content-Type", "application/octet-stream")
	to := &patientWriter{w: w}
	err := write(to)
	switch {
	case err == nil:
		return nil
	case !to.began:
		w.Header().Del("Content-Length")
		if errors.Is(err, store.ErrNoBlob) {
			return refusef(http.StatusNotFound, "the blob has been removed")
		}
		return err
	case !to.failed:
		l.log.Error("blob not read", "error", err)
	}
	panic(http.ErrAbortHandler)
}

func (l *leader) receiveDroplet(w http.ResponseWriter, r *http.Request) error {
	b, err := l.findBuild(r)
	if err != nil {
		return err
	}
	hash := sha1.New()
	blob, err := l.upload(w, r, b.push.pins, hash)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	b.droplet, b.sha1 = blob, hex.EncodeToString(hash.Sum(nil))
	return nil
}

func (l *leader) receiveCache(w http.ResponseWriter, r *http.Request) error {
	a := l.appByID(protocol.AppID(r.PathValue("id")))
	if a == nil {
		return refusef(http.StatusNotFound, "the app has been deleted")
	}
	held := l.newPins()
	defer held.release()
	blob, err := l.upload(w, r, held, io.Discard)
	if err != nil {
		return err
	}
	return l.update(a, func(s *state) error { s.record.Caches[r.PathValue("stack")] = blob; return nil })
}

func (l *leader) clearCache(a *app, r *http.Request) (struct{}, error) {
	defer wait.Nudge(l.wakeSweeper)
	err := l.update(a, func(s *state) error { s.record.Caches = nil; return nil })
	if err == nil {
		l.recordBy(callerOf(r), a, "cache", "the build cache was cleared")
	}
	return struct{}{}, err
}

// upload stores the one part of an agent's form, and copies it to also.
func (l *leader) upload(w http.ResponseWriter, r *http.Request, held *pins, also io.Writer) (store.Blob, error) {
	const formBytes = 64 << 10
	if r.ContentLength > archive.MaxPacked+formBytes {
		return store.Blob{}, errUploadTooLarge
	}
	body, done := watchedBody(l.ctx, w, r)
	defer done()
	r = r.WithContext(r.Context()) // a copy, since the server still needs the request's own body
	r.Body = http.MaxBytesReader(w, io.NopCloser(bufio.NewReaderSize(body, 256<<10)), archive.MaxPacked+formBytes)
	form, err := r.MultipartReader()
	if err != nil {
		return store.Blob{}, invalidf("the upload is not a form: %s", err)
	}
	part, err := form.NextRawPart()
	if err != nil || part.FormName() != uploadPart {
		return store.Blob{}, invalidf("the upload's part must be named %s", uploadPart)
	}
	blob, err := held.put(io.TeeReader(part, also))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return blob, errUploadTooLarge
	}
	return blob, err
}

var errUploadTooLarge = refusef(http.StatusRequestEntityTooLarge, "the upload is over the limit of %d GB", archive.MaxPacked>>30)
