package backend

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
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

// readBlock appends lines, up to and with the first empty one. It ends each with CRLF, as fasthttp needs.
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
	ends   []int
}

// parse adds the end-to-end fields of a head to header. It overwrites block.
func (h *responseHead) parse(block []byte, header http.Header) error {
	if h.reader == nil || h.reader.Size() < len(block) {
		h.reader = bufio.NewReaderSize(nil, max(len(block), 2048))
	}
	h.source.Reset(block)
	h.reader.Reset(&h.source)
	h.parser.SetNoDefaultContentType(true)
	// fasthttp's errors quote the response, which may hold secrets.
	if h.parser.Read(h.reader) != nil {
		return errors.New("malformed response head")
	}
	// The parser reports status 000 as 200, so the first digit is looked at here.
	_, code, _ := bytes.Cut(block, []byte(" "))
	if code = bytes.TrimLeft(code, " "); code[0] == '0' {
		return errInvalidStatus
	}
	h.status, h.length, h.closes = h.parser.StatusCode(), int64(h.parser.ContentLength()), h.parser.ConnectionClose()
	h.upgrade, h.keepAlive = "", 0

	// All names and values share one string, and all lists one array.
	text, ends := block[:0], h.ends[:0]
	for name, value := range h.parser.All() {
		text = append(text, name...)
		ends = append(ends, len(text))
		text = append(text, value...)
		ends = append(ends, len(text))
	}
	h.ends = ends
	all, lists, start := string(text), make([]string, len(ends)/2), 0
	needsCleaning := false
	for i := range lists {
		name, value := all[start:ends[2*i]], all[ends[2*i]:ends[2*i+1]]
		start = ends[2*i+1]
		switch {
		case name == "Connection" && !strings.EqualFold(value, "keep-alive") && value != "close":
			needsCleaning = true
		case name == "Trailer" && h.length == chunked:
		case isHopByHop(name):
			h.note(name, value)
			continue
		}
		if earlier, ok := header[name]; ok {
			header[name] = append(earlier, value)
		} else {
			lists[i] = value
			header[name] = lists[i : i+1 : i+1]
		}
	}
	if needsCleaning {
		removeHopByHop(header)
	}
	return nil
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
