package plain

import (
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		"grüß\tdich 👩‍💻 C:\\x":             "grüß\tdich 👩‍💻 C:\\x",
		"\x1b[1;32mok\x1b[0m\x1b[2J":       "ok",
		"\x1b]0;title\a":                   `\x1b]0;title\a`,
		"\x1b\x1b[0m[2J":                   `\x1b[2J`,
		"a\rb\bc\nd\x7f":                   `a\rb\bc\nd\x7f`,
		"\u009b2J \x9b \u202etxt caf\xe9.": `\u009b2J \x9b \u202etxt caf\xe9.`,
	} {
		if got := Line(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func split(pieces ...string) (all []string) {
	lines := Lines{Emit: func(lines []string) { all = append(all, lines...) }}
	for _, piece := range pieces {
		_, _ = lines.Write([]byte(piece))
	}
	lines.Flush()
	return all
}

func TestLongLinesAreCutAndMarked(t *testing.T) {
	full := strings.Repeat("x", MaxLine)
	got := split("a\r\n\n", full+"\n", full[1:]+"é", strings.Repeat("y", 5<<20), "\nlast")
	if want := []string{"a", "", full, full[1:] + CutMark, "last"}; !slices.Equal(got, want) {
		t.Errorf("got %.40q", got)
	}
}

func TestAnyBytesInAnyPiecesGiveTheSameSafeLines(t *testing.T) {
	parts := rapid.SampledFrom([]string{"\n", "\r", "\x1b", "[", "0m", "\xc2", "\x9b", "é", "a", strings.Repeat("b", MaxLine-2)})
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOfN(parts, 0, 12).Draw(t, "pieces")
		lines := split(pieces...)
		if !slices.Equal(lines, split(strings.Join(pieces, ""))) {
			t.Fatal("the lines depend on how the bytes were split")
		}
		if all := strings.Join(lines, ""); !utf8.ValidString(all) || strings.ContainsFunc(all, unicode.IsControl) {
			t.Fatalf("not safe: %.80q", lines)
		}
	})
}
