package directory

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"dea/internal/testbed"
)

const stdout = "logs/stdout.log"

func (f *fixture) rename(from, to string) { testbed.Must(f.t, os.Rename(f.path(from), f.path(to))) }

func (f *fixture) rotate(text string) {
	f.rename(stdout, stdout+".1")
	f.write(stdout, text)
}

func (f *fixture) expect(response *http.Response, want string) {
	f.t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(response.Body, got)
	testbed.Must(f.t, err)
	equal(f.t, want, string(got))
}

func TestWhereATailStarts(t *testing.T) {
	f := start(t)
	f.write(stdout, "before ")
	tail := f.url(stdout) + "&tail"
	atEnd, atOffset, pastEnd := f.open(tail), f.open(tail+"=1&tail_offset=2"), f.open(tail+"&tail_offset=9")
	f.expect(atOffset, "fore ")
	f.write(stdout, "after")
	f.expect(atEnd, "after")
	f.expect(pastEnd, "ter")
	f.write(stdout, " last")
	close(f.done)
	equal(t, "after last", f.rest(atOffset))
	for _, offset := range []string{"-1", "x", "", "9223372036854775808"} {
		equal(t, refused(400, "Tail offset must be a positive integer."), f.get(tail+"&tail_offset="+offset))
	}
}

func TestATailEndsCleanly(t *testing.T) {
	for name, end := range map[string]func(*fixture){
		"removed":        func(f *fixture) { testbed.Must(f.t, os.Remove(f.path("home/app/log"))) },
		"renamed":        func(f *fixture) { f.rename("home/app/log", "home/app/other") },
		"folder renamed": func(f *fixture) { f.rename("home/app", "home/other") },
		"done":           func(f *fixture) { close(f.done) },
		"swapped for a link": func(f *fixture) {
			f.link("home/link", f.path("secret"))
			f.rename("home/link", "home/app/log")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			f.write("home/app/log.1", "from long ago")
			testbed.Must(t, os.Chtimes(f.path("home/app/log.1"), signedAt, signedAt))
			f.write("home/app/log", "")
			tail := f.open(f.url("app/log") + "&tail")
			f.write("home/app/log", "last words")
			end(f)
			equal(t, "last words", f.rest(tail))
		})
	}
	t.Run("idle", func(t *testing.T) {
		f := start(t, func(f *fixture) { f.config.IdleTimeout = 20 * time.Millisecond })
		f.write(stdout, "text")
		equal(t, "200 text", f.get(f.url(stdout)+"&tail&tail_offset=0"))
	})
}

func TestStoppingTheServerCutsATail(t *testing.T) {
	f := start(t)
	f.write(stdout, "")
	tail := f.open(f.url(stdout) + "&tail")
	f.stop()
	_, err := io.ReadAll(tail.Body)
	equal(t, io.ErrUnexpectedEOF, err)
}

func TestATailFollowsRotationAndTruncation(t *testing.T) {
	f := start(t)
	f.write(stdout, "")
	tail := f.open(f.url(stdout) + "&tail")
	for i := range 20 {
		f.write(stdout, "end\n")
		f.rename(stdout, stdout+".1")
		if i%2 == 0 {
			f.expect(tail, "end\n") // it looks while there is no current file
			f.write(stdout, "start\n")
			f.expect(tail, "start\n")
		} else {
			f.write(stdout, "start\n")
			f.expect(tail, "end\nstart\n")
		}
	}
	testbed.Must(t, os.Truncate(f.path(stdout), 0))
	f.write(stdout, "anew")
	close(f.done)
	equal(t, "anew", f.rest(tail))
}

func TestATailThatFellBehindMarksTheGap(t *testing.T) {
	f := start(t)
	first := strings.Repeat("1", 48<<20) // more than the sockets hold, so the server waits for the reader
	f.write(stdout, first)
	tail := f.open(f.url(stdout) + "&tail&tail_offset=0")
	for _, text := range []string{"2", "3", "4"} {
		f.rotate(text)
	}
	close(f.done)
	equal(t, gapMark+"34", strings.TrimPrefix(f.rest(tail), first))
}

// cursor follows a log as a client does.
type cursor struct {
	id     string
	offset int
}

func (c *cursor) open(f *fixture) *http.Response {
	response := f.open(fmt.Sprintf("%s&tail&tail_file=%s&tail_offset=%d", f.url(stdout), c.id, c.offset))
	c.id = response.Header.Get(headerFileID)
	c.offset, _ = strconv.Atoi(response.Header.Get(headerOffset))
	return response
}

// next gives one response's status, "gap" if it has one, and body.
func (c *cursor) next(f *fixture) string {
	response := c.open(f)
	body := f.rest(response)
	c.offset += len(body)
	return fmt.Sprint(response.StatusCode, " ", strings.Replace(response.Header.Get(headerGap), "true", "gap ", 1), body)
}

func TestResuming(t *testing.T) {
	f := start(t, func(f *fixture) { f.config.IdleTimeout = time.Millisecond })
	f.write(stdout, "read ")
	c := &cursor{id: f.open(f.url(stdout), "Range", "bytes=-2").Header.Get(headerFileID), offset: 5}
	f.write(stdout, "one")
	f.rotate("two")
	equal(t, "200 read one", new(cursor).next(f))
	equal(t, "200 one", c.next(f))
	equal(t, "200 two", c.next(f))
	equal(t, "200 ", c.next(f))
	f.rotate("three")
	equal(t, "200 three", c.next(f))
	for range 10 { // each of these may reuse the cursor's inode
		f.rotate("older")
		f.rotate("newer")
		equal(t, "200 gap older", c.next(f))
		equal(t, "200 newer", c.next(f))
	}
	testbed.Must(t, os.Truncate(f.path(stdout), 1))
	equal(t, "200 gap n", c.next(f))
	f.write(stdout, "ext")
	f.rotate("last")
	close(f.done)
	equal(t, "200 ext", c.next(f))
	equal(t, "200 last", c.next(f))
	equal(t, "204 ", c.next(f))
}

func TestAFollowerThatKeepsLosingItsConnectionGetsEveryByteOnce(t *testing.T) {
	f := start(t)
	random := rand.New(rand.NewPCG(1, 2))
	f.write(stdout, "")
	var c cursor
	var written, read []byte
	for part := range 40 {
		response := c.open(f)
		text := fmt.Sprintln("end of part", part)
		f.write(stdout, text)
		f.rotate("start\n")
		written = append(written, text+"start\n"...)
		for len(read) < len(written) {
			got, err := io.ReadAll(io.LimitReader(response.Body, int64(1+random.IntN(len(written)-len(read)))))
			testbed.Must(t, err)
			equal(t, "", response.Header.Get(headerGap))
			response.Body.Close()
			read, c.offset = append(read, got...), c.offset+len(got)
			response = c.open(f)
		}
		response.Body.Close()
	}
	equal(t, string(written), string(read))
}

func TestAThousandTailsShareOneWatch(t *testing.T) {
	f := start(t)
	f.write(stdout, "")
	url := f.url(stdout) + "&tail"
	tails := make([]*http.Response, maxTails)
	for i := range tails {
		tails[i] = f.open(url)
	}
	equal(t, refused(429, errTails.message), f.get(url))
	watches := func() int {
		info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", f.watcher.fd))
		testbed.Must(t, err)
		return strings.Count(string(info), "inotify wd")
	}
	equal(t, 1, watches())
	f.write(stdout, "to all")
	for _, tail := range tails {
		f.expect(tail, "to all")
		tail.Body.Close()
	}
	testbed.Eventually(t, func() error {
		if len(f.tails) > 0 || watches() > 0 {
			return fmt.Errorf("%d tails and %d watches remain", len(f.tails), watches())
		}
		return nil
	})
}
