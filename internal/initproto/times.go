package initproto

import (
	"encoding/binary"
	"io/fs"
	"os"
	"strconv"
	"syscall"
	"time"
)

// A log holds the app's bytes alone. Their times are in a hidden file beside it, as stamps.
const (
	StampBytes = 16
	// MaxStamps is how many writes a log takes before it is rotated, so that its times are no larger than it may be.
	MaxStamps = RotateBytes / StampBytes
	// AppendFlags open a log or its times for writing.
	AppendFlags = syscall.O_WRONLY | syscall.O_CREAT | syscall.O_APPEND | syscall.O_CLOEXEC | syscall.O_NOFOLLOW
)

// DroppedMark begins a log whose making dropped an earlier one.
const DroppedMark = "[dea: log rotated; its oldest 16 MB were dropped]\n"

// Stamp says when the byte at an offset was written. Each byte after it counts as a nanosecond later, until the next
// stamp. So no two bytes of a stream have the same time, and a time is also a place in it.
type Stamp struct {
	Offset int64
	Time   int64 // Unix nanoseconds
}

// Append adds StampBytes.
func (s Stamp) Append(to []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(to, uint64(s.Offset)), uint64(s.Time))
}

// DecodeStamp reads the first StampBytes.
func DecodeStamp(data []byte) Stamp {
	return Stamp{int64(binary.LittleEndian.Uint64(data)), int64(binary.LittleEndian.Uint64(data[8:]))}
}

// TimesName is after the log's inode, so whoever holds a log open finds its own times, however it has been renamed.
func TimesName(log fs.FileInfo) string {
	return ".times-" + strconv.FormatUint(log.Sys().(*syscall.Stat_t).Ino, 10)
}

// Stamper writes one stream's stamps. It is for one goroutine at a time.
type Stamper struct {
	file     *os.File
	count    int
	earliest int64 // of the next stamp, even if the clock is set back
}

// Begin turns to a log's times. Open is to open a name in the log's folder, with AppendFlags.
func (s *Stamper) Begin(log *os.File, open func(name string) (*os.File, error)) error {
	info, err := log.Stat()
	if err != nil {
		return err
	}
	file, err := open(TimesName(info))
	if err == nil {
		s.Close()
		s.file, s.count = file, 0
	}
	return err
}

// BeginIn is Begin for a log in an open folder.
func (s *Stamper) BeginIn(dir *os.Root, log *os.File) error {
	return s.Begin(log, func(name string) (*os.File, error) { return dir.OpenFile(name, AppendFlags|syscall.O_NONBLOCK, 0o600) })
}

// Stamp comes before the write of so many bytes at an offset. If it fails, they take the time of the write before.
func (s *Stamper) Stamp(offset int64, length int) {
	now := max(time.Now().UnixNano(), s.earliest)
	s.earliest = now + int64(length)
	_, _ = s.file.Write(Stamp{offset, now}.Append(make([]byte, 0, StampBytes)))
	s.count++
}

// Full says that the log has had MaxStamps writes.
func (s *Stamper) Full() bool { return s.count >= MaxStamps }

// Name is that of the file of stamps, as Begin's open gave it.
func (s *Stamper) Name() string { return s.file.Name() }

// Close may come without Begin.
func (s *Stamper) Close() { s.file.Close() }
