package backend

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/valyala/fasthttp"
)

// MaxHeadSize bounds the head of a request or a response, and a response's trailers.
const MaxHeadSize = 1 << 20

// Lengths that are not known in advance, as fasthttp gives them.
const (
	chunked    = -1
	untilClose = -2
)

var errInvalidStatus = errors.New("invalid status code")

// readBlock appends lines, up to and with the first empty one. It joins folded lines, and ends each line with CRLF,
// as fasthttp needs.
func readBlock(reader *bufio.Reader, block []byte) ([]byte, error) {
	for start := 0; ; {
		part, err := reader.ReadSlice('\n')
		block = append(block, part...)
		switch {
		case len(block) > MaxHeadSize:
			return block, errors.New("the response's headers exceed 1 MB")
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case errors.Is(err, io.EOF):
			return block, io.ErrUnexpectedEOF
		case err != nil:
			return block, err
		}
		if !bytes.HasSuffix(block[start:], []byte("\r\n")) {
			block = append(block[:len(block)-1], "\r\n"...)
		}
		if len(block)-start == len("\r\n") {
			return block, nil
		}
		if start > 0 && (block[start] == ' ' || block[start] == '\t') {
			block = slices.Delete(block, start-len("\r\n"), start)
		}
		start = len(block)
	}
}

// responseHead is what the head of a response says about its framing and its connection.
type responseHead struct {
	status    int
	length    int64
	closes    bool
	upgrade   string
	keepAlive time.Duration
	cutShort  bool // the app did not take all of the request

	parser fasthttp.ResponseHeader
	source bytes.Reader
	reader *bufio.Reader
}

// parse adds the end-to-end fields of a head to header. fasthttp decides whether the head is valid, and how the body
// is framed.
func (h *responseHead) parse(block []byte, header http.Header) error {
	if h.reader == nil || h.reader.Size() < len(block) {
		h.reader = bufio.NewReaderSize(nil, max(len(block), 2048))
	}
	h.source.Reset(block)
	h.reader.Reset(&h.source)
	h.parser.DisableNormalizing()
	// fasthttp's errors quote the response, which may hold secrets.
	if h.parser.Read(h.reader) != nil {
		return errors.New("malformed response head")
	}
	statusLine, fields, _ := strings.Cut(string(block), "\r\n")
	// The parser reports status 000 as 200.
	if _, code, _ := strings.Cut(statusLine, " "); strings.HasPrefix(strings.TrimLeft(code, " "), "0") {
		return errInvalidStatus
	}
	h.status, h.length, h.closes = h.parser.StatusCode(), int64(h.parser.ContentLength()), h.parser.ConnectionClose()
	h.upgrade, h.keepAlive = "", 0
	h.copyFields(fields, header)
	return nil
}

// copyFields takes the lines as they came, since the parser keeps only the last of some repeated fields, such as
// Content-Encoding. All names and values share one string, and all lists one array.
func (h *responseHead) copyFields(lines string, header http.Header) {
	lists, namesOthers := make([]string, 0, strings.Count(lines, "\n")), false
	for {
		var line string
		if line, lines, _ = strings.Cut(lines, "\n"); len(line) <= len("\r") {
			break
		}
		name, value, _ := strings.Cut(line, ":")
		name, value = textproto.CanonicalMIMEHeaderKey(textproto.TrimString(name)), textproto.TrimString(value)
		switch {
		case name == "Connection" && !strings.EqualFold(value, "keep-alive") && value != "close":
			namesOthers = true
		case name == "Trailer" && h.length == chunked:
		case isHopByHop(name), name == "Content-Length" && h.length < 0:
			h.note(name, value)
			continue
		}
		if earlier, ok := header[name]; ok {
			header[name] = append(earlier, value)
		} else {
			lists = append(lists, value)
			header[name] = slices.Clip(lists[len(lists)-1:])
		}
	}
	if namesOthers {
		removeHopByHop(header)
	}
}

func (h *responseHead) note(name, value string) {
	switch name {
	case "Upgrade":
		h.upgrade = value
	case "Keep-Alive":
		_, timeout, _ := strings.Cut(value, "timeout=")
		timeout, _, _ = strings.Cut(timeout, ",")
		if seconds, err := strconv.ParseUint(timeout, 10, 16); err == nil {
			h.keepAlive = time.Duration(seconds) * time.Second
		}
	}
}
