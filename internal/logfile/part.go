package logfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"sort"
	"syscall"

	"dea/internal/initproto"
)

// part is one file of a stream, with its times. Both stay readable after they are removed.
type part struct {
	dir   *os.Root
	file  *os.File
	info  fs.FileInfo
	size  int64    // at the last look
	times *os.File // nil for a moment, since it is made after the log

	stamp    initproto.Stamp // the last that timeAt used
	upcoming []byte          // stamps that follow it
	next     int64           // the number of the stamp after those
}

func openRegular(dir *os.Root, name string) (*os.File, fs.FileInfo, error) {
	file, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fs.ErrNotExist
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// openPart gives nil for a file that is not there.
func openPart(dir *os.Root, name string) (*part, error) {
	file, info, err := openRegular(dir, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p := &part{dir: dir, file: file, info: info}
	p.grow(info.Size())
	return p, nil
}

func (p *part) grow(size int64) {
	if p.size = size; p.times == nil {
		p.times, _, _ = openRegular(p.dir, initproto.TimesName(p.info)) // lines without times are better than none
	}
}

func (p *part) is(other *part) bool {
	return p != nil && other != nil && os.SameFile(p.info, other.info)
}

func (p *part) close() {
	if p != nil {
		p.file.Close()
		p.times.Close() // a nil file only returns an error
	}
}

func (p *part) stampAt(number int) initproto.Stamp {
	var data [initproto.StampBytes]byte
	_, _ = p.times.ReadAt(data[:], int64(number)*initproto.StampBytes) // one that is not there is zero
	return initproto.DecodeStamp(data[:])
}

// search counts the stamps that come before the first for which past is true.
func (p *part) search(past func(initproto.Stamp) bool) (before, all int) {
	if info, err := p.times.Stat(); err == nil {
		all = int(info.Size() / initproto.StampBytes)
	}
	return sort.Search(all, func(i int) bool { return past(p.stampAt(i)) }), all
}

// offsetAfter finds the first byte that is later than a time.
func (p *part) offsetAfter(time int64) int64 {
	before, all := p.search(func(s initproto.Stamp) bool { return s.Time > time })
	if before == 0 {
		return 0
	}
	end, last := p.size, p.stampAt(before-1)
	if before < all {
		end = min(end, p.stampAt(before).Offset)
	}
	return max(0, min(end, last.Offset+time-last.Time+1))
}

// seek readies timeAt for the offsets from this one on.
func (p *part) seek(offset int64) {
	before, _ := p.search(func(s initproto.Stamp) bool { return s.Offset > offset })
	p.stamp, p.upcoming, p.next = initproto.Stamp{}, nil, int64(max(before-1, 0))
}

// timeAt must be given offsets in order.
func (p *part) timeAt(offset int64) int64 {
	for {
		if len(p.upcoming) == 0 {
			var block [64 * initproto.StampBytes]byte
			n, _ := p.times.ReadAt(block[:], p.next*initproto.StampBytes)
			if n -= n % initproto.StampBytes; n == 0 {
				// No stamp is to come for what has been written, so this stands in and spares a read for each line.
				p.upcoming = initproto.Stamp{Offset: p.size, Time: p.stamp.Time + p.size - p.stamp.Offset}.Append(nil)
				break
			}
			p.upcoming, p.next = bytes.Clone(block[:n]), p.next+int64(n/initproto.StampBytes)
		}
		following := initproto.DecodeStamp(p.upcoming)
		if following.Offset > offset {
			break
		}
		p.stamp, p.upcoming = following, p.upcoming[initproto.StampBytes:]
	}
	return p.stamp.Time + offset - p.stamp.Offset
}

// lineStart goes back from end, but not beyond floor, to just after the count-th line end. It says how many it lacked.
func (p *part) lineStart(floor, end int64, count int) (start int64, lacking int, err error) {
	for size := int64(4 << 10); end > floor; size = min(4*size, readBytes) {
		block := make([]byte, min(size, end-floor))
		end -= int64(len(block))
		if _, err := p.file.ReadAt(block, end); err != nil {
			return 0, 0, err
		}
		for i := bytes.LastIndexByte(block, '\n'); i >= 0; i = bytes.LastIndexByte(block[:i], '\n') {
			if count--; count == 0 {
				return end + int64(i) + 1, 0, nil
			}
		}
	}
	return floor, count, nil
}

func (p *part) beginsWith(text string) bool {
	head, _ := io.ReadAll(io.NewSectionReader(p.file, 0, int64(len(text))))
	return string(head) == text
}
