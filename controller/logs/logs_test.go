package logs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"dea/internal/api"
	"dea/internal/logfile"
	"dea/internal/plain"
)

// script is an App whose every answer the test chooses. It ignores queries, as a collected log does.
type script struct {
	mu      sync.Mutex
	sources []Source
	answers map[string]func() (io.Reader, error)
	opened  []string
	emitted []string
	changes chan []Source
}

func (s *script) Sources() []Source { return slices.Clone(s.sources) }

var errDeleted = errors.New("deleted")

func (s *script) Watch(_ context.Context, changed func([]Source)) error {
	changed(s.sources)
	for sources := range s.changes {
		changed(sources)
	}
	return errDeleted
}

func (s *script) Open(_ context.Context, id string, _ logfile.Query) (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.opened = append(s.opened, id)
	body, err := s.answers[id]()
	return io.NopCloser(body), err
}

func (s *script) emit(lines []api.LogLine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range lines {
		s.emitted = append(s.emitted, fmt.Sprintf("%s %s %.24s", line.Instance, line.Stream, line.Text))
	}
}

func (s *script) want(t *testing.T, lines ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.emitted, lines) {
		t.Errorf("got %q, want %q", s.emitted, lines)
	}
	s.emitted = nil
}

func (s *script) set(id string, answer func() (io.Reader, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answers[id] = answer
}

func whole(text string) func() (io.Reader, error) {
	return func() (io.Reader, error) { return iotest.OneByteReader(strings.NewReader(text + logfile.End)), nil }
}

func broken(text string) func() (io.Reader, error) {
	return func() (io.Reader, error) { return strings.NewReader(text), nil }
}

func failing(err error) func() (io.Reader, error) {
	return func() (io.Reader, error) { return nil, err }
}

func TestRecentMergesAndNamesWhatItCannotRead(t *testing.T) {
	s := &script{
		sources: []Source{{ID: "a"}, {ID: "b", Last: 4}, {ID: "down", Process: "web"}, {ID: "starting"}, {ID: "leaving", Leaving: true}},
		answers: map[string]func() (io.Reader, error){
			"a":    whole("1 stdout old\n3 stderr \x1b[31mred\x1b]0;x\a\n5 stdout last\n"),
			"b":    whole("2 stdout! cut\n4 stdout b\n"),
			"down": failing(errors.New("no answer")), "starting": failing(ErrNotYet), "leaving": failing(io.EOF),
		},
	}
	recent := (&Merger{App: s}).Recent(t.Context(), 4, true)
	s.emit(recent.Lines)
	s.want(t, "b dea cut", `a stderr red\x1b]0;x\a`, "b stdout b", "a stdout last")
	if recent.Before != 1 || fmt.Sprint(recent.Err) != "cannot read the logs of web.0 down: no answer" {
		t.Errorf("before %d; error %v", recent.Before, recent.Err)
	}
}

func TestRecentReadsFewOfManyCollectedLogs(t *testing.T) {
	s := &script{answers: map[string]func() (io.Reader, error){}}
	for i := range int64(500) {
		s.sources = append(s.sources, Source{ID: fmt.Sprint(i + 1), Last: i + 1})
		s.answers[fmt.Sprint(i+1)] = whole(fmt.Sprintln(i+1, "stdout x"))
	}
	s.emit((&Merger{App: s}).Recent(t.Context(), 2, true).Lines)
	if s.want(t, "499 stdout x", "500 stdout x"); len(s.opened) > 2*readsAtOnce {
		t.Errorf("read %d logs for two lines", len(s.opened))
	}
}

func TestRecentIsBoundedInBytes(t *testing.T) {
	var text []byte
	for i := range int64(1100) {
		text = logfile.Line{Time: i + 1, Text: bytes.Repeat([]byte("x"), plain.MaxLine)}.Append(text)
	}
	s := &script{sources: []Source{{ID: "a"}}, answers: map[string]func() (io.Reader, error){"a": broken(string(text) + logfile.End)}}
	if lines := (&Merger{App: s}).Recent(t.Context(), 5000, true).Lines; len(lines) != 1025 || lines[0].Stream != api.StreamPlatform {
		t.Errorf("%d lines, of which the first is from %s", len(lines), lines[0].Stream)
	}
}

func TestFollowGivesEachLineOnceAndMarksWhatItCannot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{sources: []Source{{ID: "a"}, {ID: "old", Last: 1}}, changes: make(chan []Source), answers: map[string]func() (io.Reader, error){
			"a": whole("2 stdout 2\n"), "old": whole("1 stdout 1\n"), "new": failing(ErrNotYet),
		}}
		m := &Merger{App: s, Emit: s.emit}
		recent := m.Recent(t.Context(), 0, false)
		s.set("a", broken("2 stdout 2\n3 stdout 3\n4 stdout half a li"))
		ended := make(chan error)
		go func() { ended <- m.Follow(t.Context(), recent) }()
		time.Sleep(time.Minute)
		s.want(t, "a stdout 3", "a dea cannot read this log, an")

		s.changes <- []Source{{ID: "new"}}
		time.Sleep(time.Minute)
		s.want(t, "a dea lines may be missing her")

		s.set("a", whole("2 stdout 2\n3 stdout 3\n4 stdout 4\n"))
		s.changes <- []Source{{ID: "new"}, {ID: "a", Last: 4}}
		time.Sleep(time.Minute)
		s.want(t, "a stdout 4")

		s.set("new", whole("5 stderr last words\n"))
		close(s.changes)
		if err := <-ended; !errors.Is(err, errDeleted) {
			t.Error(err)
		}
		s.want(t, "new stderr last words")
	})
}

func TestLinesOfABrokenAnswerAreNotFollowedAgain(t *testing.T) {
	s := &script{sources: []Source{{ID: "a"}}, changes: make(chan []Source), answers: map[string]func() (io.Reader, error){"a": broken("1 stdout 1\n2 stdout 2\n")}}
	m := &Merger{App: s, Emit: s.emit}
	recent := m.Recent(t.Context(), 10, false)
	s.emit(recent.Lines)
	s.set("a", whole("1 stdout 1\n2 stdout 2\n3 stdout 3\n"))
	close(s.changes)
	_ = m.Follow(t.Context(), recent)
	s.want(t, "a stdout 1", "a stdout 2", "a stdout 3")
}
