package promise

import (
	"log/slog"
	"strings"
	"time"
)

// Timing is how long one step took.
type Timing struct {
	Step string
	Took time.Duration
}

// Timings lists the steps that have settled, in the order they were written.
func (p *Promise) Timings() []Timing {
	var timings []Timing
	if settled, _ := p.outcome(); settled && p.name != "" {
		timings = append(timings, Timing{p.name, p.took})
	}
	for _, child := range p.children {
		timings = append(timings, child.Timings()...)
	}
	return timings
}

// LogValue puts the total and each step's duration on one log line.
func (p *Promise) LogValue() slog.Value {
	var attrs []slog.Attr
	if settled, _ := p.outcome(); settled {
		attrs = append(attrs, slog.Duration("total", p.took.Round(time.Microsecond)))
	}
	for _, timing := range p.Timings() {
		attrs = append(attrs, slog.Duration(strings.ReplaceAll(timing.Step, " ", "_"), timing.Took.Round(time.Microsecond)))
	}
	return slog.GroupValue(attrs...)
}
