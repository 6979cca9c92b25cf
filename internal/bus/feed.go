package bus

import (
	"sync"

	"github.com/nats-io/nats.go"
)

// Feed gives the channel with which to subscribe, for messages that are to wait in queue. NATS bounds a channel only
// by its number of messages, each of which may have 1 MB; this also drops those past pendingBytes. Nothing else may
// send on queue. Call stop when it is no longer read.
func (b *Bus) Feed(queue chan *nats.Msg) (intake chan *nats.Msg, stop func()) {
	intake = make(chan *nats.Msg, cap(queue))
	stopped := make(chan struct{})
	var feeding sync.WaitGroup
	feeding.Go(func() {
		waiting := backlog{queue: queue}
		for told := false; ; {
			select {
			case <-stopped:
				return
			case msg := <-intake:
				if told = told && len(queue) > 0; !waiting.add(msg) && !told {
					told = true
					b.log.Error("messages arrive faster than they are handled; some are dropped", "subject", msg.Subject)
				}
			}
		}
	})
	return intake, sync.OnceFunc(func() {
		close(stopped)
		feeding.Wait()
	})
}

// backlog knows how much a queue holds without its reader's help: it is the last len(queue) messages that were added.
type backlog struct {
	queue chan *nats.Msg
	sizes []int
	bytes int
}

func (l *backlog) add(msg *nats.Msg) bool {
	for len(l.sizes) > len(l.queue) {
		l.bytes, l.sizes = l.bytes-l.sizes[0], l.sizes[1:]
	}
	size := msg.Size()
	if len(l.sizes) == cap(l.queue) || l.bytes+size > pendingBytes {
		return false
	}
	l.bytes, l.sizes = l.bytes+size, append(l.sizes, size)
	l.queue <- msg
	return true
}
