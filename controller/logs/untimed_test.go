package logs

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"dea/internal/logfile"
)

// sparseFile has so many zeros, and then its text.
type sparseFile struct {
	hole int64
	text string
}

func (f *sparseFile) Size(context.Context) (int64, error) { return f.hole + int64(len(f.text)), nil }

func (f *sparseFile) Read(_ context.Context, from, to int64) ([]byte, error) {
	return append(make([]byte, max(0, f.hole-from)), f.text[max(0, from-f.hole):to-f.hole]...), nil
}

func TestUntimedLinesGoOnFromTheirTimes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		file, want := &sparseFile{hole: rapid.SampledFrom([]int64{0, 0, 3*period - 5}).Draw(t, "hole")}, ""
		if file.hole > 0 {
			file.text, want = "\n", "[mark]\n"
		}
		query, got := logfile.Query{Since: time.Now().UnixNano()}, ""
		for _, piece := range rapid.SliceOfN(rapid.StringMatching(`[ab\n]{0,8}`), 1, 6).Draw(t, "writes") {
			file.text, want = file.text+piece, want+piece
			body, err := OpenUntimed(t.Context(), query, file)
			if err != nil {
				t.Fatal(err)
			}
			err = logfile.Scan(body, func(line logfile.Line) {
				if off := time.Since(time.Unix(0, line.Time)); line.Time <= query.Start(logfile.Stdout) || off < -2*time.Second || off > time.Minute {
					t.Fatalf("the time %d follows %d, and is %s from now", line.Time, query.Start(logfile.Stdout), off)
				}
				if query.After[logfile.Stdout] = line.Time; line.Mark {
					line.Text = []byte("[mark]")
				}
				got += fmt.Sprintf("%s\n", line.Text)
			}, func() {})
			if body.Close(); err != nil || got != want[:strings.LastIndexByte(want, '\n')+1] {
				t.Fatalf("got %q of %q: %v", got, want, err)
			}
		}
	})
}
