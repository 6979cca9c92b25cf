package stager

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"unicode/utf8"

	"dea/internal/initproto"
)

// LogFile is the name of a task's log in the folder that Stager.Log gives.
const LogFile = "staging_task.log"

const (
	maxLogBytes  = 16 << 20
	tailBytes    = 64 << 10
	keptFinished = 32
)

// taskLog is a build's output, in a file on the host. Past maxLogBytes it keeps only the end, where the cause of a
// failure is, and adds that when it is closed.
type taskLog struct {
	taskID string
	root   *os.Root
	done   chan struct{}

	mu      sync.Mutex
	file    *os.File
	times   initproto.Stamper
	size    int64
	tail    []byte // at least the last tailBytes
	held    int64  // bytes that came after the file was full
	midLine bool
}

// Write never fails: a build goes on without its log.
func (l *taskLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(p)
	return len(p), nil
}

func (l *taskLog) add(p []byte) {
	if len(p) == 0 {
		return
	}
	if l.held == 0 && l.size+int64(len(p)) <= maxLogBytes && !l.times.Full() {
		l.save(p)
	} else {
		if l.held == 0 {
			l.save(fmt.Appendf(nil, "\n[The log has reached %d MB. Its end follows when the build is over.]\n", maxLogBytes>>20))
		}
		l.held += int64(len(p))
	}
	l.midLine = p[len(p)-1] != '\n'
	if l.tail = append(l.tail, p...); len(l.tail) > 2*tailBytes {
		l.tail = slices.Delete(l.tail, 0, len(l.tail)-tailBytes)
	}
}

func (l *taskLog) save(p []byte) {
	l.times.Stamp(l.size, len(p))
	n, _ := l.file.Write(p)
	l.size += int64(n)
}

func (l *taskLog) line(prefix, text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.midLine {
		prefix = "\n" + prefix
	}
	l.add([]byte(prefix + text + "\n"))
}

func (l *taskLog) step(format string, args ...any) { l.line("-----> ", fmt.Sprintf(format, args...)) }
func (l *taskLog) warn(format string, args ...any) { l.line(" !     ", fmt.Sprintf(format, args...)) }

// recent is the last tailBytes that were written.
func (l *taskLog) recent() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.tail[max(0, len(l.tail)-tailBytes):])
}

// close returns the file's end and its size.
func (l *taskLog) close() (string, int64) {
	end := l.recent()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held > tailBytes {
		l.save(fmt.Appendf(nil, "[%d bytes were cut]\n", l.held-tailBytes))
	} else if l.held > 0 {
		end = end[len(end)-int(l.held):]
	}
	if l.held > 0 {
		l.save([]byte(end))
	}
	l.file.Close()
	l.times.Close()
	l.tail = nil
	close(l.done)
	return sameLengthText(end), l.size
}

// sameLengthText replaces each byte that JSON would turn into three, since a reader places the end by its length.
func sameLengthText(s string) string {
	text := []byte(s)
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRune(text[i:])
		if r == utf8.RuneError && size == 1 {
			text[i] = '?'
		}
		i += size
	}
	return string(text)
}

func (l *taskLog) remove() {
	l.root.Close()
	os.RemoveAll(l.root.Name())
}

// logShelf holds the logs of the running tasks and of the last finished ones.
type logShelf struct {
	dir string

	mu       sync.Mutex
	running  map[string]*taskLog
	finished []*taskLog
}

func (s *logShelf) open(taskID string) (*taskLog, error) {
	dir, err := os.MkdirTemp(s.dir, "log-")
	if err != nil {
		return nil, err
	}
	log := &taskLog{taskID: taskID, done: make(chan struct{})}
	if log.root, err = os.OpenRoot(dir); err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	if log.file, err = log.root.OpenFile(LogFile, os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
		if err = log.times.BeginIn(log.root, log.file); err == nil {
			if err = s.add(log); err == nil {
				return log, nil
			}
		}
		log.file.Close()
		log.times.Close()
	}
	log.remove()
	return nil, err
}

func (s *logShelf) add(log *taskLog) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[log.taskID] != nil {
		return errors.New("a task with this id is already staging")
	}
	if s.running == nil {
		s.running = map[string]*taskLog{}
	}
	s.running[log.taskID] = log
	return nil
}

func (s *logShelf) countRunning() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.running)
}

func (s *logShelf) find(taskID string) *taskLog {
	s.mu.Lock()
	defer s.mu.Unlock()
	if log := s.running[taskID]; log != nil {
		return log
	}
	for _, log := range slices.Backward(s.finished) {
		if log.taskID == taskID {
			return log
		}
	}
	return nil
}

func (s *logShelf) finish(log *taskLog) (end string, size int64) {
	end, size = log.close()
	var oldest *taskLog
	s.mu.Lock()
	delete(s.running, log.taskID)
	if s.finished = append(s.finished, log); len(s.finished) > keptFinished {
		oldest, s.finished = s.finished[0], s.finished[1:]
	}
	s.mu.Unlock()
	if oldest != nil {
		oldest.remove()
	}
	return end, size
}

func (s *logShelf) clear() {
	s.mu.Lock()
	finished := s.finished
	s.finished = nil
	s.mu.Unlock()
	for _, log := range finished {
		log.remove()
	}
}
