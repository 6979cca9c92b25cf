package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"dea/internal/initproto"
)

// logFile is one stream's log: a file of at most RotateBytes, and the one before it, each with its times. Whatever is lost is marked.
type logFile struct {
	dir  int
	name string

	mu      sync.Mutex
	file    *os.File
	times   initproto.Stamper
	size    int
	midLine bool
	lost    int // bytes that the host's disk refused

	olderTimes string // the name of the rotated file's times, if there has been one
}

// lineRoom is how far short of the limit a file is rotated, if a line ends there, rather than cutting one.
const lineRoom = 256 << 10

const cutMark = " [dea: line cut by log rotation]\n"

func (l *logFile) open() error {
	file, err := l.create(l.name)
	if err != nil {
		return err
	}
	if err := l.times.Begin(file, l.create); err != nil {
		file.Close()
		return err
	}
	l.file, l.size = file, 0
	return nil
}

func (l *logFile) create(name string) (*os.File, error) {
	fd, err := unix.Openat(l.dir, name, initproto.AppendFlags, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", name, err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// copyFrom never stops reading, whatever happens to the file: a blocked pipe would stop the app.
func (l *logFile) copyFrom(pipe io.Reader) {
	buffer := make([]byte, 4<<10)
	for {
		n, err := pipe.Read(buffer)
		if err != nil {
			return
		}
		l.write(buffer[:n])
		if n == len(buffer) && n < 64<<10 {
			buffer = make([]byte, 64<<10) // only a talkative app pays for this
		}
	}
}

func (l *logFile) write(data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(data) > 0 {
		room := max(initproto.RotateBytes-len(cutMark)-l.size, 0)
		if len(data) <= room-lineRoom && !l.times.Full() {
			l.append(data)
			return
		}
		piece := data[:min(room, len(data))]
		if end := bytes.LastIndexByte(piece, '\n'); end >= 0 {
			piece = piece[:end+1]
		} else if len(piece) == len(data) && !l.times.Full() {
			l.append(data)
			return
		}
		l.append(piece)
		data = data[len(piece):]
		if !l.rotate() {
			l.lost += len(data)
			return
		}
	}
}

func (l *logFile) append(data []byte) {
	if l.lost > 0 && l.put(fmt.Appendf(nil, "\n[dea: %d bytes lost: the host's disk was full]\n", l.lost)) == 0 {
		l.lost = 0
	}
	if l.lost > 0 {
		l.lost += len(data)
		return
	}
	l.lost = l.put(data)
}

// put returns how many bytes it could not write.
func (l *logFile) put(data []byte) int {
	l.times.Stamp(int64(l.size), len(data))
	n, _ := l.file.Write(data)
	l.size += n
	if n > 0 {
		l.midLine = data[n-1] != '\n'
	}
	return len(data) - n
}

func (l *logFile) rotate() bool {
	if l.midLine {
		l.put([]byte(cutMark))
	}
	full, fullTimes, drops := l.file, l.times.Name(), l.olderTimes != ""
	// After a rename that worked and an open that did not, only the open is left to do.
	if unix.Renameat(l.dir, l.name, l.dir, l.name+initproto.RotatedSuffix) == nil && drops {
		_ = unix.Unlinkat(l.dir, l.olderTimes, 0) // before the next log can take that inode's number
	}
	if l.open() != nil {
		return false
	}
	full.Close()
	if drops {
		l.put([]byte(initproto.DroppedMark))
	}
	l.olderTimes = fullTimes
	return true
}
