package client

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"dea/internal/api"
)

func TestOnlyATerminalIsShownTimeAndColour(t *testing.T) {
	for onTerminal, want := range map[bool]string{
		false: "Building\nbuilt\nWarning: odd\n",
		true: "\x1b[1mBuilding\x1b[0m\n\rWorking... 1s      \rWorking... 2s      \r" + strings.Repeat(" ", 20) + "\r" +
			"built\n\x1b[33mWarning: odd\x1b[0m\n",
	} {
		synctest.Test(t, func(t *testing.T) {
			var screen strings.Builder
			p := newProgress(&screen)
			p.terminal, p.colour = onTerminal, onTerminal
			p.watch(api.Progress{Step: "Building"})
			time.Sleep(2500 * time.Millisecond)
			p.watch(api.Progress{Output: []byte("built\n")})
			p.warn("odd")
			time.Sleep(time.Minute)
			if screen.String() != want {
				t.Errorf("got %q, want %q", screen.String(), want)
			}
		})
	}
}
