package router

import (
	"os"
	"runtime"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
)

const (
	heapHeadroom                      = 24 << 20
	leastGCPercent, greatestGCPercent = 60, 600
)

// PaceCollector tunes the whole process's garbage collector for routing, unless GOGC is set. Go's default lets the
// heap double: a small one is then collected dozens of times a second, and a large table takes twice its memory.
func PaceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []runtimemetrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	runtimemetrics.Read(live)
	percent := 100 * heapHeadroom / max(live[0].Value.Uint64()+live[1].Value.Uint64(), 1)
	debug.SetGCPercent(int(min(max(percent, leastGCPercent), greatestGCPercent)))
	// This runs again after the next collection, which finds the new object unreachable.
	runtime.AddCleanup(new(*int), func(struct{}) { PaceCollector() }, struct{}{})
}
