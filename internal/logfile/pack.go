package logfile

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxPackedLines, of each stream, keeps the times of very short lines from outweighing them.
	maxPackedLines = 10_000
	maxUnpacked    = 8 << 20 // well above what Pack is used for, and still harmless
)

// Neither fails with these options.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(128<<10))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxUnpacked))
		return d
	})
)

// Packed is the end of some logs, small enough to be stored.
type Packed struct {
	Data []byte // nil if they are empty
	Last int64  // the time of the last line
	Cut  bool   // earlier lines are left out, and marked
}

// Pack compresses the lines in so many of each stream's last bytes. It takes the place of Choose and Copy.
func (r *Reader) Pack(size int64) (packed Packed, err error) {
	if err := r.Choose(Query{Lines: maxPackedLines, bytes: size}); err != nil {
		return packed, err
	}
	for _, s := range r.streams {
		packed.Cut = packed.Cut || s.mark != nil
	}
	var text bytes.Buffer
	if packed.Last, err = r.Copy(&text, true); err == nil && text.Len() > 0 {
		text.WriteString(End)
		packed.Data = encoder().EncodeAll(text.Bytes(), nil)
	}
	return packed, err
}

// Unpack gives the text that Scan reads.
func Unpack(data []byte) ([]byte, error) {
	text, err := decoder().DecodeAll(data, nil)
	if err != nil {
		return nil, fmt.Errorf("the collected log is damaged: %w", err)
	}
	return text, nil
}
