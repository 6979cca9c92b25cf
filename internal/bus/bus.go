// Package bus is a thin typed layer over NATS: JSON bodies, decoded and validated once, on arrival.
package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// pendingBytes holds the heartbeats of a large cluster that all answer at once.
const pendingBytes = 256 << 20

// maxSubjectBytes leaves room for an inbox and sizes in NATS's control line of 4096 bytes. The server answers a longer
// line with an error after which the client never reconnects, and subjects are made of ids that others send.
const maxSubjectBytes = 2048

// encode checks a message's subjects, and gives its body.
func encode(subject, reply string, message any) ([]byte, error) {
	if len(subject)+len(reply) > maxSubjectBytes {
		return nil, fmt.Errorf("%w: over %d bytes", nats.ErrBadSubject, maxSubjectBytes)
	}
	return json.Marshal(message)
}

// Bus is a connection that reconnects for ever. It is safe for concurrent use.
type Bus struct {
	*nats.Conn
	log *slog.Logger
}

// Connect fails if no server answers now; after that the connection mends itself.
func Connect(urls []string, name string, log *slog.Logger, options ...nats.Option) (*Bus, error) {
	conn, err := nats.Connect(strings.Join(urls, ","), append([]nats.Option{
		nats.Name(name),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(250 * time.Millisecond),
		// A server that has gone silent is left well before a controller would take an agent for dead.
		nats.PingInterval(time.Second),
		nats.MaxPingsOutstanding(4),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				log.Warn("lost NATS; reconnecting", "error", err)
			}
		}),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			log.Error("NATS error", "error", err)
		}),
	}, options...)...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS: %w; check its address and credentials", withoutURL(err))
	}
	return &Bus{Conn: conn, log: log}, nil
}

// withoutURL drops the text of a URL that did not parse, since it may hold a password.
func withoutURL(err error) error {
	if _, ok := errors.AsType[*url.Error](err); ok {
		return errors.New("the URL is malformed")
	}
	return err
}

// Send publishes a message. The protocol has no acknowledgements, so a failure is only logged.
// An empty subject, the reply subject of a message that wants none, sends nothing.
func (b *Bus) Send(subject string, message any) {
	if subject == "" {
		return
	}
	if err := b.Ask(subject, "", message); err != nil {
		b.log.Error("message not sent", "subject", fmt.Sprintf("%.200s", subject), "error", err)
	}
}

// Ask publishes a message whose answers, however many, go to the reply subject.
func (b *Bus) Ask(subject, reply string, message any) error {
	body, err := encode(subject, reply, message)
	if err != nil {
		return err
	}
	return b.PublishMsg(&nats.Msg{Subject: subject, Reply: reply, Data: body})
}

// Call sends a request, and decodes the first answer.
func Call[T any](ctx context.Context, b *Bus, subject string, message any) (answer T, _ error) {
	body, err := encode(subject, "", message)
	if err != nil {
		return answer, err
	}
	reply, err := b.RequestWithContext(ctx, subject, body)
	if err != nil {
		return answer, err
	}
	return Decode[T](reply.Data)
}

// Subscribe calls handle with each valid message and its reply subject, one at a time, in order of arrival.
// A message that does not decode or validate is logged, without its body, and dropped.
func Subscribe[T any](b *Bus, subject string, handle func(message T, reply string)) (*nats.Subscription, error) {
	return QueueSubscribe(b, subject, "", handle)
}

// QueueSubscribe is Subscribe within a queue group.
func QueueSubscribe[T any](b *Bus, subject, queue string, handle func(message T, reply string)) (*nats.Subscription, error) {
	sub, err := b.QueueSubscribe(subject, queue, Handler(b, handle))
	if err != nil {
		return nil, fmt.Errorf("subscribe to %s: %w", subject, err)
	}
	return sub, sub.SetPendingLimits(nats.DefaultSubPendingMsgsLimit, pendingBytes)
}

// Handler adapts a typed handler to a raw message. It is for callers that must keep order across subjects,
// which separate subscriptions do not, by having one Feed take them all.
func Handler[T any](b *Bus, handle func(message T, reply string)) nats.MsgHandler {
	return func(msg *nats.Msg) {
		message, err := Decode[T](msg.Data)
		if err != nil {
			b.log.Warn("invalid message dropped", "subject", msg.Subject, "error", err)
			return
		}
		handle(message, msg.Reply)
	}
}

// Decode parses a body, and validates it if its type has a Validate method. An empty body is the zero message.
func Decode[T any](body []byte) (T, error) {
	var message T
	if len(body) > 0 {
		if err := json.Unmarshal(body, &message); err != nil {
			return message, err
		}
	}
	if validator, ok := any(&message).(interface{ Validate() error }); ok {
		return message, validator.Validate()
	}
	return message, nil
}
