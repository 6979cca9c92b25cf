// Package spool holds tables whose memory does not grow with their length: a table keeps its newest rows in memory,
// and the rest in a nameless temporary file. So the listing of a small app never touches the disk, and that of a large
// one does not fill memory.
//
// A Spool and its tables are for one goroutine while rows are added, and may be read concurrently afterwards.
// Nothing outlasts the process.
package spool

import (
	"fmt"
	"os"
	"sync/atomic"
)

// Spool is the file that several tables share. The zero value is ready.
type Spool struct {
	file   *os.File
	size   int64
	failed atomic.Pointer[error]
}

// Err is the file's first failure. Since then the tables may have lacked rows, so check it before acting on them.
func (s *Spool) Err() error {
	if err := s.failed.Load(); err != nil {
		return fmt.Errorf("keep a listing in %s: %w", os.TempDir(), *err)
	}
	return nil
}

// Close frees the file. A later read of it fails.
func (s *Spool) Close() {
	if s.file != nil {
		s.file.Close()
		os.Remove(s.file.Name()) // for Windows, where an open file cannot be removed
	}
}

// Write appends bytes, which begin at what Size was.
func (s *Spool) Write(data []byte) (n int, err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "dea-spool-"); err != nil {
			return 0, err
		}
		os.Remove(s.file.Name()) // where this fails, Close does it
	}
	n, err = s.file.Write(data)
	s.size += int64(n)
	return n, err
}

// Size is how much has been written.
func (s *Spool) Size() int64 { return s.size }

// ReadAt reads what has been written.
func (s *Spool) ReadAt(data []byte, offset int64) (int, error) { return s.file.ReadAt(data, offset) }

func (s *Spool) ok(err error) bool {
	if err != nil {
		s.failed.CompareAndSwap(nil, &err)
	}
	return err == nil
}
