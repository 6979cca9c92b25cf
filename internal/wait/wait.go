// Package wait has the small ways in which goroutines wait for time or for each other. It keeps no state.
package wait

import (
	"context"
	"time"
)

// For receives from a channel, and is false if the context ended first.
func For[T any](ctx context.Context, event <-chan T) bool {
	select {
	case <-event:
		return true
	case <-ctx.Done():
		return false
	}
}

// Sleep is false if the context ended first.
func Sleep(ctx context.Context, pause time.Duration) bool { return For(ctx, time.After(pause)) }

// Nudge wakes whoever waits on a channel with room for one, and never blocks. Nudges that pile up count once.
func Nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
