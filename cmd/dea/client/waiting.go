package client

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"time"
)

// coloured says whether a stream may be given escape sequences. Of Windows's consoles, only its Terminal takes them unasked.
func coloured(stream any) bool {
	return isTerminal(stream) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && (runtime.GOOS != "windows" || os.Getenv("WT_SESSION") != "")
}

// showWaiting counts the seconds of a silence on a terminal's last line, until stop wipes it.
func showWaiting(terminal io.Writer) (stop func()) {
	began, stopping, stopped := time.Now(), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for width := 0; ; {
			select {
			case <-time.After(time.Second):
				width, _ = fmt.Fprintf(terminal, "\rWorking... %-8s", time.Since(began).Round(time.Second))
			case <-stopping:
				if width > 0 {
					fmt.Fprintf(terminal, "\r%*s\r", width, "")
				}
				return
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}
