package api

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
)

// The lists of a push are written and read an item at a time, since encoding/json would hold them whole.

// PushHeader is the first line of a push's body. The contents that Sent names follow it, in that order, back to back.
type PushHeader struct {
	Push
	Sent iter.Seq2[Hash, error] `json:"sent,omitzero"`
}

func (h PushHeader) write(to io.Writer) error {
	settings := h.Push
	settings.Files = nil
	rest, err := json.Marshal(settings) //nolint:staticcheck // omitzero leaves out the nil listing
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(to, 64<<10)
	if err := writeList(out, `{"files":`, h.Files); err != nil {
		return err
	}
	if err := writeList(out, `,"sent":`, h.Sent); err != nil {
		return err
	}
	if len(rest) > len("{}") {
		fmt.Fprint(out, ",")
	}
	fmt.Fprintf(out, "%s\n", rest[1:])
	return out.Flush()
}

// ReadPushHeader reads at most limit bytes of JSON, refusing unknown fields. It hands over the app's files and the
// sent hashes as they come, and returns the rest of the push, and what follows the line.
func ReadPushHeader(body io.Reader, limit int64, file func(File) error, sent func(Hash) error) (push Push, contents *bufio.Reader, err error) {
	buffered := bufio.NewReaderSize(body, 64<<10)
	decoder := newItemDecoder(io.LimitReader(buffered, limit), maxSettingsBytes)
	others, size := map[string]json.RawMessage{}, 0
	err = eachField(decoder, func(key string) error {
		switch key {
		case "files":
			return readList(decoder, file)
		case "sent":
			return readList(decoder, sent)
		}
		var value json.RawMessage
		err := decoder.Decode(&value)
		others[key] = value
		if size += len(key) + len(value) + 64; size > maxSettingsBytes {
			return decoder.tooLong()
		}
		return err
	})
	if err != nil {
		return push, nil, err
	}
	contents = bufio.NewReader(io.MultiReader(decoder.Buffered(), buffered))
	if next, _ := contents.ReadByte(); next != '\n' {
		return push, nil, errors.New("it must end with a newline")
	}
	rest, err := json.Marshal(others)
	if err == nil {
		err = newItemDecoder(bytes.NewReader(rest), maxSettingsBytes).Decode(&push)
	}
	return push, contents, err
}

// Hashes is the question of which contents the platform lacks, and its answer.
type Hashes struct {
	Hashes iter.Seq2[Hash, error] `json:"hashes"`
}

// Write writes JSON.
func (h Hashes) Write(to io.Writer) error {
	out := bufio.NewWriterSize(to, 64<<10)
	if err := writeList(out, `{"hashes":`, h.Hashes); err != nil {
		return err
	}
	fmt.Fprintln(out, "}")
	return out.Flush()
}

// ReadHashes hands over each hash of a Hashes.
func ReadHashes(body io.Reader, take func(Hash) error) error {
	decoder := newItemDecoder(body, 1<<20)
	return eachField(decoder, func(key string) error {
		if key != "hashes" {
			return fmt.Errorf("unknown field %.100q", key)
		}
		return readList(decoder, take)
	})
}

// maxSettingsBytes bounds the part of a push that is held in memory, most of which is its local buildpacks' listings.
const maxSettingsBytes = 16 << 20

// itemDecoder refuses unknown fields, and a value that it would need more than its limit to hold.
type itemDecoder struct {
	*json.Decoder
	from        io.Reader
	read, limit int64
}

func newItemDecoder(from io.Reader, limit int64) *itemDecoder {
	d := &itemDecoder{from: from, limit: limit}
	d.Decoder = json.NewDecoder(d)
	d.DisallowUnknownFields()
	return d
}

// Read is for the decoder within.
func (d *itemDecoder) Read(buffer []byte) (int, error) {
	if d.read-d.InputOffset() > d.limit {
		return 0, d.tooLong()
	}
	n, err := d.from.Read(buffer)
	d.read += int64(n)
	return n, err
}

func (d *itemDecoder) tooLong() error {
	return fmt.Errorf("apart from its lists, it is over the limit of %d MB", d.limit>>20)
}

func writeList[T any](out *bufio.Writer, prefix string, items func(func(T, error) bool)) error {
	fmt.Fprint(out, prefix, "[")
	separator := ""
	for item, err := range items {
		var text []byte
		if err == nil {
			text, err = json.Marshal(item)
		}
		if err == nil {
			_, err = fmt.Fprintf(out, "%s%s", separator, text)
		}
		if err != nil {
			return err
		}
		separator = ","
	}
	return out.WriteByte(']')
}

func readList[T any](decoder *itemDecoder, take func(T) error) error {
	return eachWithin(decoder, '[', func() error {
		var item T
		if err := decoder.Decode(&item); err != nil {
			return err
		}
		return take(item)
	})
}

func eachField(decoder *itemDecoder, read func(key string) error) error {
	return eachWithin(decoder, '{', func() error {
		key, err := decoder.Token()
		if err != nil {
			return err
		}
		return read(fmt.Sprint(key))
	})
}

// eachWithin calls read for each member of an object or an array. Like encoding/json, it takes null for an empty list.
func eachWithin(decoder *itemDecoder, open json.Delim, read func() error) error {
	token, err := decoder.Token()
	switch {
	case err != nil || token == nil && open == '[':
		return err
	case token != open:
		return fmt.Errorf("%s is expected at byte %d", open, decoder.InputOffset())
	}
	for err == nil && decoder.More() {
		err = read()
	}
	if err == nil {
		_, err = decoder.Token()
	}
	return err
}
