package instance

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dea/internal/container"
	"dea/internal/network"
	"dea/internal/protocol"
)

const (
	// troubleMemory is how long after it was last seen a trouble is shown, and is named in a crash.
	troubleMemory = 2 * time.Minute
	// maxTroubles keeps an app that scans the network from filling its log.
	maxTroubles = 20
	remarkLimit = time.Second
)

// troubles are what has gone wrong for an app without ending it, in words for its owner.
type troubles struct {
	mu           sync.Mutex
	seen         []trouble // in the order of their first sight
	rulesChanged time.Time
	unhealthy    string      // why its probe has yet to pass, once that takes long
	peaked       atomic.Bool // the kernel says for good that the process limit was reached, and it is news once
}

type trouble struct {
	text    string
	last    time.Time
	refusal bool
}

// note returns those that are new.
func (t *troubles) note(at time.Time, refusal bool, texts ...string) (news []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if refusal && at.Before(t.rulesChanged) {
		return nil
	}
	for _, text := range texts {
		if i := slices.IndexFunc(t.seen, func(old trouble) bool { return old.text == text }); i >= 0 {
			t.seen[i].last = at
		} else if len(t.seen) < maxTroubles || !refusal {
			t.seen, news = append(t.seen, trouble{text, at, refusal}), append(news, text)
		}
	}
	return news
}

// recent puts limits before refusals, which an app can meet in passing.
func (t *troubles) recent() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var limits, refusals []string
	for _, one := range t.seen {
		switch {
		case time.Since(one.last) > troubleMemory:
		case one.refusal:
			refusals = append(refusals, one.text)
		default:
			limits = append(limits, one.text)
		}
	}
	return append(limits, refusals...)
}

// forgetRefusals is for when the rules have changed. A call that is still refused is seen again.
func (t *troubles) forgetRefusals() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rulesChanged = time.Now()
	t.seen = slices.DeleteFunc(t.seen, func(one trouble) bool { return one.refusal })
}

func (t *troubles) setUnhealthy(why string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unhealthy = why
}

// Warnings says what is wrong with a live instance.
func (in *Instance) Warnings() []string {
	warnings := in.troubles.recent()
	in.troubles.mu.Lock()
	defer in.troubles.mu.Unlock()
	if in.troubles.unhealthy != "" && in.Record().State == protocol.Starting {
		return append([]string{in.troubles.unhealthy}, warnings...)
	}
	return warnings
}

// NoteRefusals takes what container.Runtime.Refusals gave, and tells the app's log of each once.
func (in *Instance) NoteRefusals(all map[netip.Addr][]network.Refusal) {
	if box := in.files.Load(); box != nil && in.Record().Live() {
		in.interject(box, in.noteRefusals(all[box.Address().Addr()]))
	}
}

func (in *Instance) noteRefusals(refusals []network.Refusal) (news []string) {
	for _, refusal := range refusals {
		news = append(news, in.troubles.note(refusal.At, true, refusal.Explain(fmt.Sprintf("%.63s", in.Record().Name)))...)
	}
	return news
}

func (in *Instance) interject(box *container.Container, lines []string) {
	if len(lines) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), remarkLimit)
	defer cancel()
	for _, line := range lines {
		_ = box.Interject(ctx, line) // it is among the warnings all the same
	}
}

// watchLimits tells a running app's log of those that it has passed and survived.
func (in *Instance) watchLimits(box *container.Container) {
	news := in.noteLimits(box, "")
	if in.killedForMemoryLately() {
		killed := fmt.Sprintf("one of its processes was killed at the memory limit of %d MB; give it more with -m", in.Record().Limits.MemoryMB)
		news = append(news, in.troubles.note(time.Now(), false, killed)...)
	}
	in.interject(box, news)
}

// Nothing shows afterwards that an app ran out of descriptors, or of a disk that it then tidied, but its own words.
var (
	saysNoDisk        = regexp.MustCompile(`(?i)no space left on device|\bENOSPC\b`)
	saysNoDescriptors = regexp.MustCompile(`(?i)too many open files|\bEMFILE\b`)
)

// noteLimits looks at those that fail a call rather than kill.
func (in *Instance) noteLimits(box *container.Container, lastWords string) (news []string) {
	limits := box.Handle().Limits
	var passed []string
	if bytes, files := box.DiskFull(); files {
		passed = append(passed, "its disk had no room for more files; give it a larger one with -k")
	} else if bytes || saysNoDisk.MatchString(lastWords) {
		passed = append(passed, fmt.Sprintf("its disk of %d MB was full; give it more with -k", limits.DiskMB))
	}
	if saysNoDescriptors.MatchString(lastWords) {
		passed = append(passed, fmt.Sprintf("it reached its limit of %d open files; look for files or connections that it never closes", limits.FDs))
	}
	if !in.troubles.peaked.Load() && box.ReachedProcessLimit() && !in.troubles.peaked.Swap(true) {
		passed = append(passed, fmt.Sprintf("it reached its limit of %d processes and threads; start fewer, or have an operator raise instance.nproc_limit", limits.Processes))
	}
	return in.troubles.note(time.Now(), false, passed...)
}

// withTroubles adds to an ending what may have brought it about, as far as there is room.
func (in *Instance) withTroubles(description string, box *container.Container, lastWords string) string {
	in.noteLimits(box, lastWords)
	in.noteRefusals(box.Refusals())
	for _, text := range in.troubles.recent() {
		if longer := description + "; " + text; len(longer) <= maxDescription {
			description = longer
		}
	}
	return description
}
