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

// logFile is one stream's log: a file of at most RotateBytes, and the one before it. Whatever is lost is marked.
type logFile struct {
	dir  int
	name string

	mu      sync.Mutex
	file    *os.File
	size    int
	midLine bool
	rotated bool
	lost    int // bytes that the host's disk refused
}

// lineRoom is how far short of the limit a file is rotated, if a line ends there, rather than cutting one.
const lineRoom = 256 << 10

const cutMark = " [dea: line cut by log rotation]\n"

func (l *logFile) open() error {
	fd, err := unix.Openat(l.dir, l.name, unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return fmt.Errorf("open %s: %w", l.name, err)
	}
	l.file, l.size = os.NewFile(uintptr(fd), l.name), 0
	return nil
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
		if len(data) <= room-lineRoom {
			l.append(data)
			return
		}
		piece := data[:min(room, len(data))]
		if end := bytes.LastIndexByte(piece, '\n'); end >= 0 {
			piece = piece[:end+1]
		} else if len(piece) == len(data) {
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
	full := l.file
	// After a rename that worked and an open that did not, only the open is left to do.
	_ = unix.Renameat(l.dir, l.name, l.dir, l.name+initproto.RotatedSuffix)
	if l.open() != nil {
		return false
	}
	full.Close()
	if l.rotated {
		l.put([]byte("[dea: log rotated; its oldest 16 MB were dropped]\n"))
	}
	l.rotated = true
	return true
}
