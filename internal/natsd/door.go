package natsd

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const handshakeLimit = 10 * time.Second

// Door leads clients to whichever server is behind it. For those of other machines it does what the server cannot:
// it checks the subjects that they name for answers, and cuts them off when their credential is taken back.
type Door struct {
	admit  Admit
	log    *slog.Logger
	server atomic.Pointer[Server]
	guests sync.Map // a net.Conn to its login
}

type login struct{ user, password string }

// NewDoor is shut until it is given a server.
func NewDoor(admit Admit, log *slog.Logger) *Door { return &Door{admit: admit, log: log} }

// Lead sends new clients to a server, or with nil refuses them.
func (d *Door) Lead(s *Server) { d.server.Store(s) }

// ErrShut is a door with no server behind it.
var ErrShut = errors.New("this machine serves no NATS at the moment")

// Enter opens a connection for a client on this machine.
func (d *Door) Enter() (net.Conn, error) {
	s := d.server.Load()
	if s == nil {
		return nil, ErrShut
	}
	return s.InProcessConn()
}

// Recheck cuts off the guests that would no longer be admitted.
func (d *Door) Recheck() {
	d.guests.Range(func(conn, value any) bool {
		given := value.(login)
		if _, ok := d.admit(given.user, given.password); !ok {
			conn.(net.Conn).Close()
		}
		return true
	})
}

// Host serves a client of another machine until it leaves. A door that is shut hangs up before the handshake, so that
// the client tries the next.
func (d *Door) Host(ctx context.Context, guest *tls.Conn) {
	defer guest.NetConn().Close()
	_ = guest.SetDeadline(time.Now().Add(handshakeLimit)) // a closed connection fails the handshake too
	if d.server.Load() == nil || guest.HandshakeContext(ctx) != nil {
		return
	}
	inside, err := d.Enter()
	if err != nil {
		return
	}
	defer context.AfterFunc(ctx, func() { inside.Close() })()
	var answers sync.WaitGroup
	answers.Go(func() {
		_, _ = io.Copy(guest, inside) // either end has left
		guest.NetConn().Close()
	})
	err = d.pass(guest, inside)
	if refused, ok := errors.AsType[refusal](err); ok {
		d.log.Warn("NATS client cut off", "from", guest.RemoteAddr(), "cause", refused)
		_ = guest.SetWriteDeadline(time.Now().Add(time.Second))
		fmt.Fprintf(guest, "-ERR '%s'\r\n", refused)
	}
	inside.Close()
	guest.NetConn().Close()
	answers.Wait()
}

// refusal is told to the client.
type refusal string

func (r refusal) Error() string { return string(r) }

const errStranger refusal = "Authorization Violation" // the server's own words, which clients know

func (d *Door) pass(guest *tls.Conn, inside io.Writer) error {
	from := bufio.NewReaderSize(guest, 32<<10)
	first, err := from.ReadSlice('\n')
	if err != nil {
		return err
	}
	var given server.ClientOpts
	if options, ok := strings.CutPrefix(string(first), "CONNECT "); !ok || json.Unmarshal([]byte(options), &given) != nil {
		return errStranger
	}
	// Listed before it is checked, so that no Recheck can miss it.
	d.guests.Store(guest.NetConn(), login{given.Username, given.Password})
	defer d.guests.Delete(guest.NetConn())
	grant, ok := d.admit(given.Username, given.Password)
	if !ok {
		return errStranger
	}
	if _, err = inside.Write(first); err == nil {
		err = guest.SetDeadline(time.Time{})
	}
	switch {
	case err != nil:
		return err
	case grant.Limits == nil:
		_, err = from.WriteTo(inside)
		return err
	}
	return screen(from, bufio.NewWriterSize(inside, from.Size()), grant.Limits.Own)
}
