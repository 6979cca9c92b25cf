package client

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"dea/internal/api"
	"dea/internal/plain"
)

// progress is standard error: steps, warnings, a build's output and the upload's bar.
type progress struct {
	to          io.Writer
	terminal    bool
	colour      bool
	stopWaiting func() // nil unless the seconds are being counted
	output      plain.Lines
	drawn       time.Time // when the bar was; zero if none is on the screen
}

func newProgress(to io.Writer) *progress {
	p := &progress{to: to, terminal: isTerminal(to), colour: coloured(to)}
	p.output.Emit = func(lines []string) { fmt.Fprintln(to, strings.Join(lines, "\n")) }
	return p
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// settle ends the line that is being written.
func (p *progress) settle() {
	p.endWaiting()
	if !p.drawn.IsZero() {
		fmt.Fprintln(p.to)
		p.drawn = time.Time{}
	}
	p.output.Flush()
}

func (p *progress) endWaiting() {
	if p.stopWaiting != nil {
		p.stopWaiting()
		p.stopWaiting = nil
	}
}

// Styles, as terminals number them.
const (
	unstyled = 0
	bold     = 1
	yellow   = 33
)

func (p *progress) sayf(format string, args ...any) { p.say(unstyled, fmt.Sprintf(format, args...)) }

func (p *progress) say(style int, text string) {
	p.settle()
	if text = plain.Line(text); p.colour && style != unstyled {
		text = fmt.Sprintf("\x1b[%dm%s\x1b[0m", style, text)
	}
	fmt.Fprintln(p.to, text)
}

func (p *progress) warn(warnings ...string) {
	for _, warning := range warnings {
		p.say(yellow, "Warning: "+warning)
	}
}

func (p *progress) watch(event api.Progress) {
	p.endWaiting()
	if warning, ok := strings.CutPrefix(event.Step, "Warning: "); ok {
		p.warn(warning)
	} else if event.Step != "" {
		p.say(bold, event.Step)
	}
	_, _ = p.output.Write(event.Output) // it never fails
	if p.terminal {
		p.stopWaiting = showWaiting(p.to)
	}
}

func (p *progress) upload(u api.Upload) {
	const width, redraw = 30, 100 * time.Millisecond
	switch {
	case u.Total == 0:
		p.sayf("Nothing to upload: the platform has every file's content")
	case u.Sent == 0:
		p.sayf("Uploading %s (%s)", count(u.Files, "changed file"), bytesSize(u.Total))
	case p.terminal && (u.Sent == u.Total || time.Since(p.drawn) >= redraw):
		bar := strings.Repeat("=", int(width*u.Sent/u.Total))
		fmt.Fprintf(p.to, "\r[%-*s] %3d%% %-8s", width, bar, 100*u.Sent/u.Total, bytesSize(u.Sent))
		if p.drawn = time.Now(); u.Sent == u.Total {
			p.settle()
		}
	}
}
