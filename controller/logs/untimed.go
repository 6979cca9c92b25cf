package logs

import (
	"bytes"
	"context"
	"io"
	"time"

	"dea/internal/logfile"
	"dea/internal/plain"
	"dea/internal/wait"
)

const (
	// untimedBytes is how much of a file's end is read at one look.
	untimedBytes = 1 << 20
	untimedPause = time.Second
	// period is what an untimed line's time and the offset of its end are equal modulo. So the time is within a
	// second of the reading, and is still a place from which any controller can go on.
	period = int64(time.Second)
)

// File is a growing log that holds no times, as an agent of the original protocol serves it.
type File interface {
	Size(ctx context.Context) (int64, error)
	Read(ctx context.Context, from, to int64) ([]byte, error)
}

// OpenUntimed is App.Open for such files, which are given by stream. Their lines have the time of the reading.
func OpenUntimed(ctx context.Context, query logfile.Query, files ...File) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	r := &untimedReader{ctx: ctx, cancel: cancel, query: query}
	for stream, file := range files {
		r.streams = append(r.streams, untimedStream{File: file, id: logfile.Stream(stream), last: query.After[stream], offset: -1})
	}
	if err := r.look(); err != nil {
		cancel()
		return nil, err
	}
	return r, nil
}

type untimedReader struct {
	ctx     context.Context
	cancel  context.CancelFunc
	query   logfile.Query
	streams []untimedStream
	text    bytes.Buffer
}

func (r *untimedReader) look() error {
	for i := range r.streams {
		if err := r.streams[i].look(r.ctx, r.query, &r.text); err != nil {
			return err
		}
	}
	if !r.query.Follow {
		r.text.WriteString(logfile.End)
	}
	return nil
}

func (r *untimedReader) Read(buffer []byte) (int, error) {
	for r.text.Len() == 0 && r.query.Follow {
		if !wait.Sleep(r.ctx, untimedPause) {
			return 0, r.ctx.Err()
		}
		if err := r.look(); err != nil {
			return 0, err
		}
	}
	return r.text.Read(buffer)
}

func (r *untimedReader) Close() error {
	r.cancel()
	return nil
}

type untimedStream struct {
	File
	id     logfile.Stream
	last   int64 // the time of the last line, or 0
	offset int64 // of the next line; -1 before the first look
	size   int64 // at the last look
}

func (s *untimedStream) look(ctx context.Context, query logfile.Query, to *bytes.Buffer) error {
	size, err := s.Size(ctx)
	if err != nil {
		return err
	}
	if s.offset < 0 && s.last > 0 {
		s.offset = size - modulo(size-s.last)
	}
	if s.offset < 0 || size < s.size { // the app may empty its own log
		s.offset = 0
	}
	grown := size != s.size && size > s.offset
	if s.size = size; !grown {
		return nil
	}
	from := max(s.offset, size-untimedBytes)
	data, err := s.Read(ctx, from, size)
	if err != nil {
		return err
	}
	earliest := max(time.Now().UnixNano()-period, query.Since)
	add := func(length int, mark bool, text []byte) {
		s.offset += int64(length)
		after := max(earliest, s.last)
		s.last = after + 1 + modulo(s.offset-after-1)
		to.Write(logfile.Line{Time: s.last, Stream: s.id, Mark: mark, Text: text}.Append(to.AvailableBuffer()))
	}
	if from > s.offset {
		cut := bytes.IndexByte(data, '\n') + 1
		s.offset, data = from, data[cut:]
		add(cut, true, []byte("some "+s.id.String()+" is left out here: dea files prints all of it"))
	}
	for line := range bytes.Lines(data) {
		if text, ended := bytes.CutSuffix(line, []byte("\n")); ended || query.Rest {
			add(len(line), false, text[:min(len(text), plain.MaxLine+1)])
		}
	}
	return nil
}

func modulo(n int64) int64 { return (n%period + period) % period }
