// Package plain makes an app's or a buildpack's bytes safe to show: they stay text, and cannot drive a terminal.
// A Lines is for one goroutine at a time.
package plain

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// styling is the escape sequences that programs colour and redraw their output with.
var styling = regexp.MustCompile("\x1b\\[[0-9;:?]{0,64}[A-Za-z]")

// Line drops colours, and spells out every other control character but tab, and every byte that is not UTF-8.
func Line(text string) string {
	if !strings.ContainsFunc(text, unsafe) {
		return text
	}
	text = styling.ReplaceAllString(text, "")
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unsafe(r) {
			quoted := strconv.Quote(text[:size])
			safe.WriteString(quoted[1 : len(quoted)-1])
		} else {
			safe.WriteString(text[:size])
		}
		text = text[size:]
	}
	return safe.String()
}

func unsafe(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' && r != '\t' || r == unicode.MaxASCII
	}
	return r == utf8.RuneError || unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
}

// Text is Line for each line.
func Text(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = Line(strings.TrimRight(line, "\r"))
	}
	return strings.Join(lines, "\n")
}

// MaxLine is how many bytes of a line are shown.
const MaxLine = 32 << 10

// CutMark ends a line that was longer.
var CutMark = fmt.Sprintf(" [line cut at %d KB]", MaxLine>>10)

// Lines turns bytes that arrive in any pieces into whole, safe lines, in bounded memory.
type Lines struct {
	// Emit is given the lines that a Write or Flush completed, without their ends.
	Emit     func(lines []string)
	pending  []byte
	skipping bool // the rest of a line that was cut
}

// Write never fails.
func (l *Lines) Write(data []byte) (int, error) {
	var lines []string
	for piece := range bytes.Lines(data) {
		piece, ended := bytes.CutSuffix(piece, []byte("\n"))
		if !l.skipping {
			l.pending = append(l.pending, piece[:min(len(piece), MaxLine+1-len(l.pending))]...)
			if l.skipping = len(l.pending) > MaxLine; l.skipping || ended {
				lines = append(lines, l.take())
			}
		}
		l.skipping = l.skipping && !ended
	}
	if len(lines) > 0 {
		l.Emit(lines)
	}
	return len(data), nil
}

// Flush emits a last line that has no end. What is written next starts a new one.
func (l *Lines) Flush() {
	if l.skipping = false; len(l.pending) > 0 {
		l.Emit([]string{l.take()})
	}
}

func (l *Lines) take() string {
	line := l.pending
	l.pending = l.pending[:0]
	return Cut(line)
}

// Cut is Line for a line without its end, of which no more than MaxLine bytes are shown.
func Cut(line []byte) string {
	if len(line) <= MaxLine {
		return Line(string(bytes.TrimRight(line, "\r")))
	}
	end := MaxLine
	for end > MaxLine-utf8.UTFMax && !utf8.RuneStart(line[end]) {
		end--
	}
	return Line(string(line[:end])) + CutMark
}
