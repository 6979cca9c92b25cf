package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	leaderKey = "leader"
	// pingLimit is how long a leader that is still connected may fail to answer before it is replaced.
	pingLimit = 4 * time.Second
	// assuranceLife is well short of the time in which a leader that is cut off can be missed and replaced.
	assuranceKey, assuranceLife = "assurance", time.Second
	cutOffLimit                 = 20 * time.Second
	// markerLife is how long the mark of a removed key stays.
	markerLife = time.Minute
)

// ErrDeposed ends a term when another controller has taken over.
var ErrDeposed = errors.New("another controller has taken over")

var errCutOff = errors.New("most of the store's servers cannot be reached")

// Leader is the value of the leadership key. The key is written once a term, and its revision is the fence.
// A leader shows that it lives by answering pings, so an idle platform writes nothing.
type Leader struct {
	ID  string `json:"id"`
	URL string `json:"url"`
}

func (l Leader) pingSubject() string { return "controller." + l.ID + ".ping" }

// Term is one controller's time as leader.
type Term struct {
	*Store
	id      string
	epoch   atomic.Uint64 // the revision of the leadership key
	ping    *nats.Subscription
	ended   context.Context
	end     context.CancelCauseFunc
	writing sync.Mutex   // a replicated stream takes one fenced write at a time
	putting sync.RWMutex // shared by the blob parts that are being written

	assured atomic.Pointer[time.Time] // when the last request that proved the lead was begun
}

// Campaign takes over if no leader answers. Otherwise the term is nil, and the leader is returned.
func (s *Store) Campaign(ctx context.Context, url string) (*Term, Leader, error) {
	var sitting Leader
	revision, err := s.Get(ctx, leaderKey, &sitting)
	if err != nil {
		return nil, sitting, err
	}
	if revision != 0 {
		if s.answers(ctx, sitting) {
			return nil, sitting, nil
		}
	}
	self := Leader{ID: uuid.NewString(), URL: url}
	value, err := json.Marshal(self)
	if err != nil {
		return nil, sitting, err
	}
	ping, err := s.conn.Subscribe(self.pingSubject(), func(msg *nats.Msg) {
		_ = msg.Respond(nil) // unanswered, we are replaced, which is safe
	})
	if err != nil {
		return nil, sitting, err
	}
	// The key says who won: a try of ours that was sent twice is refused the second time.
	if err = s.publish(ctx, nats.Msg{Subject: keyPrefix + leaderKey, Data: value}, jetstream.WithExpectLastSequencePerSubject(revision)); err == nil || isWrongRevision(err) {
		revision, err = s.Get(ctx, leaderKey, &sitting)
	}
	if err != nil || sitting.ID != self.ID {
		_ = ping.Unsubscribe() // fails only on a closed connection
		return nil, sitting, err
	}
	term := &Term{Store: new(*s), id: self.ID, ping: ping}
	term.epoch.Store(revision)
	term.ended, term.end = context.WithCancelCause(ctx)
	term.life = term.ended
	return term, self, nil
}

// answers asks several times, since a ping is lost when NATS reconnects.
func (s *Store) answers(ctx context.Context, leader Leader) bool {
	for range pingLimit / time.Second {
		ping, cancel := context.WithTimeout(ctx, time.Second)
		_, err := s.conn.RequestWithContext(ping, leader.pingSubject(), nil)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) {
			return err == nil
		}
	}
	return false
}

// Context ends with the term. Its cause says why.
func (t *Term) Context() context.Context { return t.ended }

// Resign lets a standby take over at once.
func (t *Term) Resign() {
	t.end(nil)
	_ = t.ping.Unsubscribe() // fails only on a closed connection
}

// Confirm ends the term if another controller has taken over, or may have: a cluster that is silent for longer than an
// election takes has left us behind. A single server that does not answer is an error but ends nothing.
func (t *Term) Confirm() error {
	ctx, cancel := context.WithTimeout(t.ended, cutOffLimit)
	defer cancel()
	var sitting Leader
	revision, err := t.Get(ctx, leaderKey, &sitting)
	if ctx.Err() != nil && t.clustered() {
		t.end(errCutOff)
	}
	if err != nil {
		return err
	}
	if sitting.ID != t.id {
		t.end(ErrDeposed)
		return ErrDeposed
	}
	t.epoch.Store(revision) // the growth to three replicas gives the key a new one
	return nil
}

// Put writes a record, unless another controller has taken over.
func (t *Term) Put(key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return t.write(nats.Msg{Subject: keyPrefix + key, Data: data})
}

// Delete removes a record, unless another controller has taken over.
func (t *Term) Delete(key string) error {
	msg := nats.NewMsg(keyPrefix + key)
	msg.Header.Set(operationHeader, purgeOperation)
	return t.write(*msg, jetstream.WithMsgTTL(markerLife))
}

// Assure comes before orders that a former leader must not give. A single server is asked. A replica that is cut off
// answers reads for a while yet, so there only a write shows that the others have not chosen a successor.
func (t *Term) Assure() error {
	if last := t.assured.Load(); last != nil && time.Since(*last) < assuranceLife {
		return nil
	}
	if t.clustered() {
		return t.Put(assuranceKey, true)
	}
	began := time.Now()
	err := t.Confirm()
	if err == nil {
		t.assured.Store(&began)
	} else if !t.conn.IsConnected() { // the orders would wait in the reconnect buffer, and arrive in a successor's term
		t.end(err)
	}
	return err
}

// publish stores a message once, however often it has to be sent.
func (s *Store) publish(ctx context.Context, msg nats.Msg, options ...jetstream.PublishOpt) error {
	options = append(options, jetstream.WithMsgID(uuid.NewString()), jetstream.WithRetryAttempts(0))
	_, err := persist(ctx, s, func(ctx context.Context) (*jetstream.PubAck, error) {
		return s.js.PublishMsg(ctx, &nats.Msg{Subject: msg.Subject, Header: maps.Clone(msg.Header), Data: msg.Data}, options...)
	})
	return err
}

func (t *Term) write(msg nats.Msg, options ...jetstream.PublishOpt) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	if t.ended.Err() != nil {
		return context.Cause(t.ended)
	}
	if err := t.checkRoom(recordReserve); err != nil && !t.clustered() { // in a cluster, the other two will do
		return err
	}
	began := time.Now()
	fenced := func() error {
		return t.publish(t.ended, msg, append(options, jetstream.WithExpectLastSequenceForSubject(t.epoch.Load(), keyPrefix+leaderKey))...)
	}
	err := fenced()
	if isWrongRevision(err) && t.Confirm() == nil {
		err = fenced()
	}
	if err == nil {
		t.assured.Store(&began)
		return nil
	}
	if isWrongRevision(err) {
		t.end(ErrDeposed)
		return ErrDeposed
	}
	err = fmt.Errorf("write to the store: %w", explain(err))
	if _, refused := errors.AsType[*jetstream.APIError](err); !refused && !errors.Is(err, nats.ErrMaxPayload) {
		// The write may or may not have landed. Only a new term, which reads everything again, can know.
		t.end(err)
	}
	return err
}
