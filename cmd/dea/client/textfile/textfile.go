// Package textfile reads the small text files that configure a push. It keeps no state.
package textfile

import (
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the most that such a file may hold.
const MaxBytes = 1 << 20

// ErrEncoding is for text that holds a byte which Read could not decode.
var ErrEncoding = errors.New("this is not UTF-8 text; save the file as UTF-8")

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Read returns the text with "\n" line ends. Undecodable bytes do no harm in a comment, so they are left to Garbled.
func Read(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return "", err
	}
	if len(data) > MaxBytes {
		return "", errors.New("the file is over the limit of 1 MB")
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	return lineEnds.Replace(string(text)), err
}

// ReadFile is Read of a file.
func ReadFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Read(file)
}

// Garbled says whether a piece of Read's text held an undecodable byte.
func Garbled(text string) bool { return strings.ContainsAny(text, "\ufffd\x00") }
