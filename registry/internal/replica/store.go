package replica

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/wait"
	"dea/registry/eureka"
	"dea/registry/internal/table"
)

// flightSize is how many records are sent before their acknowledgements are awaited. At 1 MB each, they still fit in
// what a stream queues.
const flightSize = 100

func (r *Replica) changed(key eureka.Key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting[key] == nil {
		r.waiting[key] = make(chan struct{})
	}
	wait.Nudge(r.wake)
}

// Await gives the store a moment to take a key's change, so that as a rule what a client is told outlasts a crash.
func (r *Replica) Await(key eureka.Key) {
	r.mu.Lock()
	done := r.waiting[key]
	if done == nil {
		done = r.flying[key]
	}
	r.mu.Unlock()
	if done != nil && !r.CutOff() {
		select {
		case <-done:
		case <-time.After(clientWait):
		}
	}
}

// Flush gives the store a moment to take every change, before a shutdown.
func (r *Replica) Flush() {
	for deadline := time.Now().Add(requestLimit); !r.CutOff() && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		r.mu.Lock()
		left := len(r.waiting) + len(r.flying)
		r.mu.Unlock()
		if left == 0 {
			return
		}
	}
}

// storeMissing mends a store that has lost registrations which are alive here.
func (r *Replica) storeMissing() {
	for _, key := range r.table.Keys() {
		if r.position(key).sequence == 0 {
			r.changed(key)
		}
	}
}

func (r *Replica) position(key eureka.Key) position {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stored[key]
}

func (r *Replica) storeChanges(ctx context.Context) {
	for ctx.Err() == nil {
		stream := r.stream.Load()
		if stream == nil || !r.conn.IsConnected() {
			wait.Sleep(ctx, retryInterval)
			continue
		}
		flight := r.board()
		if len(flight) == 0 {
			select {
			case <-r.wake:
			case <-ctx.Done():
			}
			continue
		}
		err := r.store(ctx, *stream, flight)
		for _, done := range flight {
			close(done)
		}
		if err != nil && ctx.Err() == nil {
			r.log.Warn("records not stored yet", "error", err)
			wait.Sleep(ctx, checkInterval)
		}
	}
}

// board takes the next keys to store.
func (r *Replica) board() map[eureka.Key]chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flying = map[eureka.Key]chan struct{}{}
	for key, done := range r.waiting {
		if len(r.flying) == flightSize {
			return r.flying
		}
		r.flying[key] = done
		delete(r.waiting, key)
	}
	r.waiting = map[eureka.Key]chan struct{}{} // an emptied map is as slow to walk as it was when full
	return r.flying
}

// store writes each record only over the one that we know to be there, so that the stream never goes back to an
// older one. A key that fails waits for the next flight.
func (r *Replica) store(ctx context.Context, stream jetstream.Stream, flight map[eureka.Key]chan struct{}) (failure error) {
	type attempt struct {
		record table.Record
		ack    jetstream.PubAckFuture
		err    error
	}
	var attempts []attempt
	for key := range flight {
		record, known := r.table.Record(key)
		if at := r.position(key); known && record.Version.Compare(at.version) > 0 {
			ack, err := r.publish(record, at.sequence)
			attempts = append(attempts, attempt{record, ack, err})
		}
	}
	for _, a := range attempts {
		err := r.settle(ctx, a.record, a.ack, a.err)
		if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
			if err = failure; err == nil { // after one failure, the rest would only wait as long
				err = r.resolve(ctx, stream, a.record)
			}
		}
		if errors.Is(err, nats.ErrMaxPayload) {
			r.log.Error("a record is over NATS's max_payload, so only this registry has it", "app", a.record.Key.App)
		} else if err != nil {
			failure = err
			r.changed(a.record.Key)
		}
	}
	return failure
}

// resolve follows a write that found another record than we expected.
func (r *Replica) resolve(ctx context.Context, stream jetstream.Stream, ours table.Record) error {
	var sequence uint64
	msg, err := stream.GetLastMsgForSubject(ctx, subject(ours.Key))
	if err == nil {
		var theirs table.Record
		if sequence = msg.Sequence; json.Unmarshal(msg.Data, &theirs) == nil && theirs.Version.Compare(ours.Version) >= 0 {
			r.merge(msg.Data, sequence)
			return nil
		}
	} else if !errors.Is(err, jetstream.ErrMsgNotFound) {
		return err
	}
	ack, err := r.publish(ours, sequence)
	return r.settle(ctx, ours, ack, err)
}

func (r *Replica) publish(record table.Record, over uint64) (jetstream.PubAckFuture, error) {
	data, err := encode(record)
	if err != nil {
		return nil, err
	}
	options := []jetstream.PublishOpt{jetstream.WithExpectLastSequencePerSubject(over)}
	if record.Instance == nil {
		options = append(options, jetstream.WithMsgTTL(table.GraveLife))
	}
	return r.js.PublishMsgAsync(&nats.Msg{Subject: subject(record.Key), Data: data, Header: nats.Header{senderHeader: {r.id}}}, options...)
}

// encode leaves HTML's characters alone, so that a record is no larger than the table found it to be.
func encode(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return text.Bytes(), err
}

// settle awaits the outcome of publish.
func (r *Replica) settle(ctx context.Context, record table.Record, ack jetstream.PubAckFuture, err error) error {
	if err != nil {
		return err
	}
	select {
	case stored := <-ack.Ok():
		r.note(record, stored.Sequence)
		return nil
	case err := <-ack.Err():
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
