package logfile

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"dea/internal/initproto"
	"dea/internal/plain"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

// folder writes logs as dea-init does, but rotates only when it is told to.
type folder struct {
	t     testing.TB
	root  *os.Root
	files [Streams]*os.File
	times [Streams]initproto.Stamper
	older [Streams]string
}

func newFolder(t testing.TB) *folder {
	root, err := os.OpenRoot(t.TempDir())
	testbed.Must(t, err)
	f := &folder{t: t, root: root}
	f.create(Stdout)
	f.create(Stderr)
	return f
}

func (f *folder) close() {
	for s := range Streams {
		f.files[s].Close()
		f.times[s].Close()
	}
	f.root.Close()
}

func (f *folder) create(s Stream) {
	f.files[s].Close()
	var err error
	f.files[s], err = f.root.OpenFile(InstanceFiles[s], initproto.AppendFlags, 0o600)
	testbed.Must(f.t, err)
	testbed.Must(f.t, f.times[s].BeginIn(f.root, f.files[s]))
}

func (f *folder) write(s Stream, text string) {
	info, err := f.files[s].Stat()
	testbed.Must(f.t, err)
	f.times[s].Stamp(info.Size(), len(text))
	_, err = f.files[s].WriteString(text)
	testbed.Must(f.t, err)
}

func (f *folder) rotate(s Stream) {
	testbed.Must(f.t, f.root.Rename(InstanceFiles[s], InstanceFiles[s]+initproto.RotatedSuffix))
	drops := f.older[s] != ""
	if drops {
		testbed.Must(f.t, os.Remove(f.older[s]))
	}
	f.older[s] = f.times[s].Name()
	if f.create(s); drops {
		f.write(s, initproto.DroppedMark)
	}
}

func (f *folder) open(q Query) *Reader {
	r, err := Open(f.root, InstanceFiles...)
	testbed.Must(f.t, err)
	testbed.Must(f.t, r.Choose(q))
	return r
}

func (f *folder) scan(text []byte) (lines []Line) {
	testbed.Must(f.t, Scan(bytes.NewReader(text), func(line Line) {
		line.Text = bytes.Clone(line.Text)
		lines = append(lines, line)
	}, func() {}))
	return lines
}

func (f *folder) more(r *Reader, rest bool) []Line {
	var text bytes.Buffer
	testbed.Must(f.t, r.Look())
	_, err := r.Copy(&text, rest)
	testbed.Must(f.t, err)
	return f.scan(append(text.Bytes(), End...))
}

func (f *folder) read(q Query) []Line {
	r := f.open(q)
	defer r.Close()
	return f.more(r, q.Rest)
}

func texts(lines []Line) (all []string) {
	for _, line := range lines {
		all = append(all, fmt.Sprintf("%.40s", line.Text))
	}
	return all
}

func want(t testing.TB, lines []Line, wanted ...string) {
	t.Helper()
	if got := texts(lines); !slices.Equal(got, wanted) {
		t.Errorf("got %q, want %q", got, wanted)
	}
}

func only(lines []Line, s Stream) []Line {
	return slices.DeleteFunc(slices.Clone(lines), func(line Line) bool { return line.Stream != s })
}

func same(a, b []Line) bool {
	return slices.EqualFunc(a, b, func(a, b Line) bool { return bytes.Equal(a.Append(nil), b.Append(nil)) })
}

// However the bytes arrive, one who follows, one who comes late and one who resumes all see the same lines.
func TestEveryWayOfReadingAgrees(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		f := newFolder(t)
		defer f.close()
		follower := f.open(Query{Lines: All})
		defer follower.Close()
		var followed []Line
		var written [Streams]string
		for range rapid.IntRange(0, 25).Draw(r, "steps") {
			s := Stream(rapid.IntRange(0, 1).Draw(r, "stream"))
			switch step := rapid.IntRange(0, 9).Draw(r, "step"); {
			case step == 0 && f.older[s] == "" && strings.HasSuffix(written[s], "\n"):
				f.rotate(s)
			case step < 3:
				followed = append(followed, f.more(follower, false)...)
			default:
				text := rapid.StringMatching(`[a-c \n]{1,9}`).Draw(r, "text")
				f.write(s, text)
				written[s] += text
			}
		}
		followed = append(followed, f.more(follower, false)...)
		all := f.read(Query{Lines: All})
		if !slices.IsSortedFunc(all, func(a, b Line) int { return int(a.Time - b.Time) }) {
			r.Fatalf("out of order: %v", all)
		}
		for s := range Streams {
			lines, wanted := only(all, s), strings.Split(written[s], "\n")
			if !slices.Equal(texts(lines), wanted[:len(wanted)-1]) || !same(only(followed, s), lines) {
				r.Fatalf("%s is %q; read %q; followed %q", s, written[s], texts(lines), texts(only(followed, s)))
			}
			for i, line := range lines {
				var after Place
				after[s] = line.Time
				if got := only(f.read(Query{Lines: All, After: after}), s); !same(got, lines[i+1:]) {
					r.Fatalf("after line %d of %q: %q", i, written[s], texts(got))
				}
				if got := only(f.read(Query{Lines: i}), s); !same(got, lines[len(lines)-i:]) {
					r.Fatalf("the last %d of %q: %q", i, written[s], texts(got))
				}
			}
		}
	})
}

func TestALineHasTheTimeOfItsEnd(t *testing.T) {
	f := newFolder(t)
	defer f.close()
	f.write(Stdout, "loading")
	f.write(Stderr, "warning\n")
	before := time.Now().UnixNano()
	f.write(Stdout, " done\nno end")
	lines := f.read(Query{Lines: All, Rest: true})
	want(t, lines, "warning", "loading done", "no end")
	if at := lines[1].Time; at < before || at > time.Now().UnixNano() {
		t.Errorf("written at %d, and read as %d", before, at)
	}
}

func TestAHugeLineIsCut(t *testing.T) {
	f := newFolder(t)
	defer f.close()
	f.write(Stdout, strings.Repeat("x", 5<<20)+"\nafter\n")
	lines := f.read(Query{Lines: 2})
	if want(t, lines, strings.Repeat("x", 40), "after"); plain.Cut(lines[0].Text) != strings.Repeat("x", plain.MaxLine)+plain.CutMark {
		t.Errorf("the line has %d bytes", len(lines[0].Text))
	}
}

func TestWhatWasRotatedAwayIsMarked(t *testing.T) {
	f := newFolder(t)
	defer f.close()
	f.write(Stdout, "1\n")
	follower := f.open(Query{Lines: All})
	defer follower.Close()
	first := f.more(follower, false)
	for _, line := range []string{"2\n", "3\n", "4\n"} {
		f.rotate(Stdout)
		f.write(Stdout, line)
	}
	const gap, dropped = "some stdout may be dropped here: it was ", "[dea: log rotated; its oldest 16 MB were"
	want(t, f.more(follower, false), gap, dropped, "3", dropped, "4")
	want(t, f.read(Query{Lines: All, After: Place{first[0].Time}}), gap, dropped, "3", dropped, "4")
}

func TestPackKeepsTheEndOfLogsThatAreGone(t *testing.T) {
	f := newFolder(t)
	f.write(Stdout, "first\n"+strings.Repeat("y", 2000)+"\n")
	f.rotate(Stdout)
	f.write(Stdout, "last\n")
	f.write(Stderr, "dying")
	r, err := Open(f.root, InstanceFiles...)
	testbed.Must(t, err)
	defer r.Close()
	f.close()
	testbed.Must(t, os.RemoveAll(f.root.Name()))
	packed, err := r.Pack(1 << 10)
	testbed.Must(t, err)
	text, err := Unpack(packed.Data)
	testbed.Must(t, err)
	lines := f.scan(text)
	want(t, lines, "earlier stdout is left out: only the end", strings.Repeat("y", 40), "last", "dying")
	if !packed.Cut || !lines[0].Mark || packed.Last != lines[3].Time {
		t.Errorf("packed as %+v", packed)
	}
}

func TestTheWorstLogStillFitsInAMessage(t *testing.T) {
	f := newFolder(t)
	defer f.close()
	noise := rand.NewChaCha8([32]byte{})
	for s := range Streams {
		line := make([]byte, protocol.FinishedLogBytes/maxPackedLines)
		for range 2 * maxPackedLines {
			_, _ = noise.Read(line) // it never fails
			f.write(s, string(line)+"\n")
		}
	}
	r, err := Open(f.root, InstanceFiles...)
	testbed.Must(t, err)
	defer r.Close()
	packed, err := r.Pack(protocol.FinishedLogBytes)
	testbed.Must(t, err)
	if size := base64.StdEncoding.EncodedLen(len(packed.Data)); size > 1000<<10 || !packed.Cut {
		t.Errorf("packed into %d bytes; cut: %t", size, packed.Cut)
	}
}
