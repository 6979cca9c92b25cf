package api

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// PushHeader is the first line of a push's body. The contents that Sent names follow it, in that order, back to back.
// Its files are written and read one at a time, since encoding/json would hold several copies of the whole listing.
type PushHeader struct {
	Push
	Sent []Hash `json:"sent"`
}

func (h PushHeader) write(to io.Writer) error {
	files := h.Files
	h.Files = nil
	rest, err := json.Marshal(h)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(to, 64<<10)
	fmt.Fprint(out, `{"files":[`)
	separator := ""
	for _, file := range files {
		text, err := json.Marshal(file)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s%s", separator, text)
		separator = ","
	}
	fmt.Fprintf(out, "],%s\n", rest[1:])
	return out.Flush()
}

// ReadPushHeader reads at most limit bytes of JSON, refusing unknown fields, and returns what follows the line.
func ReadPushHeader(body io.Reader, limit int64) (header PushHeader, contents *bufio.Reader, err error) {
	buffered := bufio.NewReaderSize(body, 64<<10)
	decoder := json.NewDecoder(io.LimitReader(buffered, limit))
	decoder.DisallowUnknownFields()
	others := map[string]json.RawMessage{}
	err = eachWithin(decoder, '{', func() error {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		if key := fmt.Sprint(token); key != "files" {
			var value json.RawMessage
			err = decoder.Decode(&value)
			others[key] = value
			return err
		}
		return eachWithin(decoder, '[', func() error {
			if len(header.Files) == MaxPackageFiles {
				return fmt.Errorf("it is over the limit of %d files", MaxPackageFiles)
			}
			header.Files = append(header.Files, File{})
			return decoder.Decode(&header.Files[len(header.Files)-1])
		})
	})
	if err != nil {
		return header, nil, err
	}
	contents = bufio.NewReader(io.MultiReader(decoder.Buffered(), buffered))
	if next, _ := contents.ReadByte(); next != '\n' {
		return header, nil, errors.New("it must end with a newline")
	}
	rest, err := json.Marshal(others)
	if err != nil {
		return header, nil, err
	}
	decoder = json.NewDecoder(bytes.NewReader(rest))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&header)
	return header, contents, err
}

// eachWithin calls read for each member of an object or an array.
func eachWithin(decoder *json.Decoder, open json.Delim, read func() error) error {
	token, err := decoder.Token()
	if err == nil && token != open {
		err = fmt.Errorf("%s is expected at byte %d", open, decoder.InputOffset())
	}
	for err == nil && decoder.More() {
		err = read()
	}
	if err == nil {
		_, err = decoder.Token()
	}
	return err
}
