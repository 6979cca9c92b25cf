package promise

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

var errBoom = errors.New("boom")

func sleep(d time.Duration, result error) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return result
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestAPromiseIsLazyAndSettlesOnce(t *testing.T) {
	var runs atomic.Int32
	p := New("count", func(context.Context) error {
		runs.Add(1)
		return errBoom
	})
	shared := Parallel(p, Serial(p))
	if runs.Load() != 0 {
		t.Fatal("it ran before it was resolved")
	}
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if err := shared.Resolve(t.Context()); !errors.Is(err, errBoom) || err.Error() != "count: boom" {
				t.Errorf("got %v", err)
			}
		})
	}
	callers.Wait()
	if runs.Load() != 1 {
		t.Errorf("it ran %d times", runs.Load())
	}
}

func TestParallelCancelsAndAwaitsItsSiblings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := Parallel(
			New("slow to stop", func(ctx context.Context) error {
				<-ctx.Done()
				time.Sleep(time.Second)
				return ctx.Err()
			}),
			New("fails", sleep(time.Minute, errBoom)),
		)
		if err := p.Resolve(t.Context()); err == nil || err.Error() != "fails: boom" {
			t.Errorf("got %v", err)
		}
		if got, want := p.Timings(), []Timing{{"slow to stop", 61 * time.Second}, {"fails", time.Minute}}; !slices.Equal(got, want) {
			t.Errorf("timings %v, want %v", got, want)
		}
	})
}

func TestWithinNamesTheStepAndTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := Serial(New("first", sleep(2*time.Second, nil)), New("second", sleep(2*time.Second, nil))).Within(3 * time.Second).Resolve(t.Context())
		if _, timedOut := errors.AsType[*TimeoutError](err); !timedOut || err.Error() != "second: not done within 3s" {
			t.Errorf("got %v", err)
		}
	})
}

func TestTolerateGoesOnUnlessCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reported []error
		report := func(err error) { reported = append(reported, err) }
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, errBoom)
		defer cancel()
		err := Serial(Tolerate(New("a", sleep(0, errBoom)), report), Tolerate(New("b", sleep(time.Hour, nil)), report)).Resolve(ctx)
		if !errors.Is(err, errBoom) || fmt.Sprint(reported) != "[a: boom]" {
			t.Errorf("got %v, and reported %v", err, reported)
		}
	})
}

func TestWhateverSucceededIsUndoneOnceAndOnlyAfterAFailure(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var mu sync.Mutex
		var made []int
		var count int
		var anyFails bool
		var grow func(depth int) *Promise
		grow = func(depth int) *Promise {
			if depth == 0 || rapid.Bool().Draw(t, "leaf") {
				count++
				id, fails := count, rapid.IntRange(0, 7).Draw(t, "luck") == 7
				anyFails = anyFails || fails
				return New(fmt.Sprint(id), func(context.Context) error {
					mu.Lock()
					defer mu.Unlock()
					if fails {
						return errBoom
					}
					made = append(made, id)
					return nil
				}).Undo(func(ctx context.Context) error {
					// Steps are numbered as written, so the highest that is left must go first.
					if len(made) == 0 || id != slices.Max(made) || ctx.Err() != nil {
						t.Errorf("undoing %d with %v made (%v)", id, made, ctx.Err())
					}
					made = slices.DeleteFunc(made, func(other int) bool { return other == id })
					return nil
				})
			}
			children := []*Promise{grow(depth - 1), grow(depth - 1), grow(depth - 1)}
			if rapid.Bool().Draw(t, "serial") {
				return Serial(children...)
			}
			return Parallel(children[0], children[1:]...)
		}
		p := grow(3)
		err := errors.Join(p.Resolve(context.Background()), p.Resolve(context.Background()))
		if want := map[bool]int{false: count}[anyFails]; errors.Is(err, errBoom) != anyFails || len(made) != want {
			t.Fatalf("got %v with %d of %d made", err, len(made), count)
		}
	})
}
