//go:build bench

package bench

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"dea/internal/testbed"
)

// quantile is the figure of the nearest rank: 0 gives the least, and 1 the greatest.
func quantile[F cmp.Ordered](figures []F, q float64) F {
	return slices.Sorted(slices.Values(figures))[int(q*float64(len(figures)-1)+0.5)]
}

func median[F cmp.Ordered](figures []F) F { return quantile(figures, 0.5) }

// figuresOf picks one figure from each run.
func figuresOf[R any](runs []R, figure func(R) float64) (figures []float64) {
	for _, run := range runs {
		figures = append(figures, figure(run))
	}
	return figures
}

func medianOf[R any](runs []R, figure func(R) float64) float64 {
	return median(figuresOf(runs, figure))
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// durations are the times of several runs, in any order.
type durations []time.Duration

func (d durations) ms(q float64) float64 { return millis(quantile(d, q)) }

// peakMB is the most memory that a process has had resident, or 0 once it has ended.
func peakMB(pid int) float64 {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	status, _ := process.NewStatus() // empty if it ends meanwhile
	return float64(status.VmHWM) / (1 << 20)
}

// cpuTime is a process's time in user code and in the kernel, in steps of 10 ms.
func cpuTime(t *testing.T, pid int) (user, system time.Duration) {
	process, err := procfs.NewProc(pid)
	testbed.Must(t, err)
	stat, err := process.Stat()
	testbed.Must(t, err)
	const tick = 10 * time.Millisecond
	return time.Duration(stat.UTime) * tick, time.Duration(stat.STime) * tick
}
