package directory

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Our additions to a response.
const (
	headerFileID  = "Dea-File-Id"
	headerOffset  = "Dea-File-Offset"
	headerGap     = "Dea-Gap"
	headerListing = "Dea-Listing"
)

// refusal is an error that a client is told.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return r.message }

var (
	errNotFound  = refusal{http.StatusNotFound, "Entity not found"}
	errForbidden = refusal{http.StatusForbidden, "Not accessible"}
	errLocked    = refusal{http.StatusServiceUnavailable, "The app holds a lease on this file; try again"}
)

func (s *Server) refusalFor(err error, id string) refusal {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused
	}
	if !errors.Is(err, context.Canceled) {
		s.config.Log.Error("cannot serve a file", "id", id, "error", err)
	}
	return refusal{http.StatusInternalServerError, "Cannot read it; the agent's log has the cause"}
}

// guarded keeps a browser from running, storing or passing on anything, and a client from holding a file for ever.
func (s *Server) guarded(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Type", "text/plain; charset=utf-8")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")
		if r.ContentLength != 0 { // net/http would wait for the body without a limit
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(s.sendTimeout))
		}
		paced := pacedWriter{w, s.sendTimeout}
		defer paced.extend() // for what is still buffered, and the last chunk of a tail that was idle
		next(paced, r)
	}
}

const sendChunk = 1 << 20

// pacedWriter gives a client a time limit for each write, and for each sendChunk of a file.
type pacedWriter struct {
	http.ResponseWriter
	timeout time.Duration
}

func (p pacedWriter) Unwrap() http.ResponseWriter { return p.ResponseWriter }

func (p pacedWriter) extend() {
	_ = http.NewResponseController(p).SetWriteDeadline(time.Now().Add(p.timeout)) // if it is closed, the write says so
}

func (p pacedWriter) Write(b []byte) (int, error) {
	p.extend()
	return p.ResponseWriter.Write(b)
}

// ReadFrom hands on a file inside exactly one io.LimitedReader, which is the form that net/http gives to sendfile.
func (p pacedWriter) ReadFrom(r io.Reader) (sent int64, err error) {
	all, ok := r.(*io.LimitedReader)
	if !ok {
		return io.Copy(struct{ io.Writer }{p}, r)
	}
	for all.N > 0 && err == nil {
		var n int64
		p.extend()
		n, err = io.CopyN(p.ResponseWriter, all.R, min(all.N, sendChunk))
		sent, all.N = sent+n, all.N-n
	}
	return sent, err
}

func serveFile(w http.ResponseWriter, r *http.Request, at place) error {
	file, err := at.openNewest()
	if err != nil {
		return err
	}
	defer file.Close()
	if file.info.Size() == 0 {
		r.Header.Del("Range") // net/http answers a suffix range of nothing with a malformed Content-Range
	}
	w.Header().Set(headerFileID, fileID(file.File))
	http.ServeContent(w, r, "", file.info.ModTime(), file.File)
	return nil
}

// fileID stays with a file when it is renamed. An inode's number alone does not tell files apart, since a rotation
// frees one that the next log takes. Filesystems differ in which of the other marks they have; any one will do.
func fileID(file *os.File) string {
	var stat unix.Statx_t
	_ = unix.Statx(int(file.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME, &stat)
	marks := fmt.Append(nil, stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
	if handle, _, err := unix.NameToHandleAt(int(file.Fd()), "", unix.AT_EMPTY_PATH); err == nil {
		marks = append(marks, handle.Bytes()...)
	}
	return fmt.Sprintf("%.12x", sha256.Sum256(marks))
}
