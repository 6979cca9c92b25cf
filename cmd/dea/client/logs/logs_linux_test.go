package logs

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"dea/internal/api"
	"dea/internal/plain"
	"dea/internal/testbed"
)

func TestRecentShowsEveryInstanceAndStream(t *testing.T) {
	f := newFixture(t)
	f.create("old")()
	f.create("new")
	f.write("old", "stdout", "\x1b[31mred\x1b[0m\r\n\x1b]0;title\a\rweb.0 old dea    | forged\n")
	f.write("old", "stderr", "no line end")
	f.write("new", "stdout", "up\n")
	f.report(&api.App{Instances: []api.Instance{running("new"), {State: api.Waiting}}, Crashes: []api.Instance{crash("old")}})
	testbed.Must(t, f.reader(10).Recent(t.Context()))
	want := `web.0 old stdout | red
web.0 old stdout | \x1b]0;title\a\rweb.0 old dea    | forged
web.0 old stderr | no line end
web.0 new stdout | up
`
	if got := f.printed.String(); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestRecentCountsLinesAcrossARotation(t *testing.T) {
	all := []string{"1", "2", "3 goes on", "4"}
	for n := range len(all) + 2 {
		f := newFixture(t)
		f.create("i")
		f.write("i", "stdout", "1\n2\n3 go")
		f.rotate("i")
		f.write("i", "stdout", "es on\n4\n")
		f.list(running("i"))
		testbed.Must(t, f.reader(n).Recent(t.Context()))
		f.await("i", "stdout", all[max(0, len(all)-n):]...)
	}
}

func TestRecentReadsOnlyTheEnd(t *testing.T) {
	f := newFixture(t)
	f.create("i")
	f.write("i", "stdout", strings.Repeat("filler\n", 2<<20)+"last\n")
	f.list(running("i"))
	testbed.Must(t, f.reader(2).Recent(t.Context()))
	f.await("i", "stdout", "filler", "last")
	if read := f.fileBytes.Load(); read > 100<<10 {
		t.Errorf("read %d bytes for two lines", read)
	}
}

func TestHugeLinesAreCutAndMarked(t *testing.T) {
	f := newFixture(t)
	f.create("i")
	f.write("i", "stdout", "before\n"+strings.Repeat("x", 5<<20)+"\nafter\n")
	f.write("i", "stderr", strings.Repeat("y", 12<<20)+"\nafter\n")
	f.list(running("i"))
	testbed.Must(t, f.reader(200).Recent(t.Context()))
	f.await("i", "stdout", "before", strings.Repeat("x", plain.MaxLine)+plain.CutMark, "after")
	f.await("i", "stderr", strings.Repeat("y", plain.MaxLine)+plain.CutMark, "after")
	if marks := f.lines("i", platform); len(marks) != 1 || !strings.Contains(marks[0], "earlier stderr is not shown") {
		t.Errorf("marks: %q", marks)
	}
}

func TestRecentNamesANodeThatIsDown(t *testing.T) {
	f := newFixture(t)
	f.list(running("i"))
	f.offline.Store(true)
	err := f.reader(1).Recent(t.Context())
	if err == nil || !strings.Contains(err.Error(), "web.0 i: no answer from the file server") || strings.Contains(err.Error(), "hmac") {
		t.Errorf("got %v", err)
	}
}

func TestFollowGivesEachLineOnce(t *testing.T) {
	f := newFixture(t)
	f.create("i")
	f.write("i", "stdout", "skipped\n0\nline ")
	f.list(running("i"))
	interrupt, result := f.follow(1)
	want := []string{"0"}
	f.await("i", "stdout", want...)
	for i, upset := range []func(){
		func() {},
		func() { f.awaitTails(6) },
		func() { f.rotate("i") },
		func() { f.rotate("i"); f.awaitTails(6) },
		f.controller.CloseClientConnections,
		func() { f.offline.Store(true); f.awaitTails(6); f.rotate("i"); f.offline.Store(false) },
		func() { f.list(); f.awaitTails(6); f.list(running("i")) }, // a controller that has just started
	} {
		upset()
		f.write("i", "stdout", strconv.Itoa(i)+"\nline ")
		want = append(want, "line "+strconv.Itoa(i))
		f.await("i", "stdout", want...)
	}
	f.awaitTails(6)
	interrupt()
	testbed.Must(t, <-result)
	f.await("i", "stdout", append(want, "line ")...)
	f.await("i", platform)
}

func TestFollowCrossesCrashesAndRollouts(t *testing.T) {
	f := newFixture(t)
	_, result := f.follow(0)
	endFirst := f.create("first")
	f.list(running("first"))
	f.awaitTails(2)
	f.write("first", "stderr", "boot\n")
	f.await("first", "stderr", "boot")
	f.write("first", "stderr", "dying")
	endFirst()
	endSecond := f.create("second")
	f.write("second", "stdout", "boot\n")
	f.report(&api.App{Instances: []api.Instance{running("second"), running("missed")}, Crashes: []api.Instance{crash("first")}})
	f.await("first", "stderr", "boot", "dying")
	f.await("second", "stdout", "boot")

	f.report(nil)
	f.write("second", "stdout", "goodbye\n")
	endSecond()
	if err := <-result; err == nil || err.Error() != "a was deleted" {
		t.Errorf("got %v", err)
	}
	f.await("first", "stderr", "boot", "dying")
	f.await("first", platform)
	f.await("second", "stdout", "boot", "goodbye")
	f.await("second", platform)
	if marks := f.lines("missed", platform); len(marks) != 2 || !strings.Contains(marks[0], "gone before it could be read") {
		t.Errorf("marks: %q", marks)
	}
}

func TestFollowMarksWhatASlowReaderMissed(t *testing.T) {
	f := newFixture(t)
	f.create("i")
	f.list(running("i"))
	f.stall.Lock()
	f.write("i", "stdout", "1\n")
	f.follow(10)
	f.await("i", "stdout", "1")
	for _, line := range []string{"2\n", "3\n", "4\n"} {
		f.rotate("i")
		f.write("i", "stdout", line)
	}
	f.stall.Unlock()
	f.await("i", "stdout", "1", "3", "4")
	if marks := f.lines("i", platform); !slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(mark, "rotated away") }) {
		t.Errorf("marks: %q", marks)
	}
}
