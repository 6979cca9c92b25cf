package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	leaderKey = "leader"
	// pingLimit is how long a leader that is still connected may fail to answer before it is replaced.
	pingLimit = 4 * time.Second
	// markerLife is how long the mark of a removed key stays.
	markerLife = time.Minute
)

// ErrDeposed ends a term when another controller has taken over.
var ErrDeposed = errors.New("another controller has taken over")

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
	epoch   uint64
	ping    *nats.Subscription
	ended   context.Context
	end     context.CancelCauseFunc
	writing sync.Mutex   // a replicated stream takes one fenced write at a time
	putting sync.RWMutex // shared by the blob parts that are being written
}

// Campaign takes over if no leader answers. Otherwise the term is nil, and the leader is returned.
func (s *Store) Campaign(ctx context.Context, url string) (*Term, Leader, error) {
	var sitting Leader
	revision, err := s.Get(ctx, leaderKey, &sitting)
	if err != nil {
		return nil, sitting, err
	}
	if revision != 0 {
		pingCtx, cancel := context.WithTimeout(ctx, pingLimit)
		defer cancel()
		if _, err := s.conn.RequestWithContext(pingCtx, sitting.pingSubject(), nil); err == nil {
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
	ack, err := s.js.Publish(ctx, keyPrefix+leaderKey, value, jetstream.WithExpectLastSequencePerSubject(revision))
	if err != nil {
		_ = ping.Unsubscribe() // fails only on a closed connection
		if isWrongRevision(err) {
			_, err = s.Get(ctx, leaderKey, &sitting)
		}
		return nil, sitting, err
	}
	term := &Term{Store: s, epoch: ack.Sequence, ping: ping}
	term.ended, term.end = context.WithCancelCause(ctx)
	return term, self, nil
}

// Context ends with the term. Its cause says why.
func (t *Term) Context() context.Context { return t.ended }

// Resign lets a standby take over at once.
func (t *Term) Resign() {
	t.end(nil)
	_ = t.ping.Unsubscribe() // fails only on a closed connection
}

// Confirm ends the term if another controller has taken over. A store that does not answer is an error but ends
// nothing: writes are fenced anyway.
func (t *Term) Confirm() error {
	revision, err := t.Get(t.ended, leaderKey, &Leader{})
	if err == nil && revision != t.epoch {
		t.end(ErrDeposed)
		return ErrDeposed
	}
	return err
}

// Put writes a record, unless another controller has taken over.
func (t *Term) Put(key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return t.write(&nats.Msg{Subject: keyPrefix + key, Data: data})
}

// Delete removes a record, unless another controller has taken over.
func (t *Term) Delete(key string) error {
	msg := nats.NewMsg(keyPrefix + key)
	msg.Header.Set(operationHeader, purgeOperation)
	return t.write(msg, jetstream.WithMsgTTL(markerLife))
}

func (t *Term) write(msg *nats.Msg, options ...jetstream.PublishOpt) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	if t.ended.Err() != nil {
		return context.Cause(t.ended)
	}
	_, err := t.js.PublishMsg(t.ended, msg, append(options, jetstream.WithExpectLastSequenceForSubject(t.epoch, keyPrefix+leaderKey))...)
	if err == nil {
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
