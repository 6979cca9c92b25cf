package router

import (
	"os"
	"runtime/debug"
)

// ballast is never touched, so it takes no memory, but the collector counts it.
var ballast []byte

// PaceCollector tunes the whole process's garbage collector for routing, unless GOGC is set: a collection then comes
// after 24 MB and half the live heap. Go's default would collect a small heap dozens of times a second, and let a large
// table take twice its size.
func PaceCollector() {
	if os.Getenv("GOGC") == "" && ballast == nil {
		ballast = make([]byte, 48<<20)
		debug.SetGCPercent(50)
	}
}
