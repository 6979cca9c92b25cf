package attach_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"dea/internal/attach"
	"dea/internal/testbed"
)

// wire is one end of a link that buffers without limit, as NATS does.
type wire struct {
	in, out chan attach.Frame
	bytes   atomic.Int64
	cut     atomic.Bool
}

func wires() (a, b *wire) {
	there, back := make(chan attach.Frame, 10_000), make(chan attach.Frame, 10_000)
	return &wire{in: back, out: there}, &wire{in: there, out: back}
}

func (w *wire) Send(_ context.Context, frame attach.Frame) error {
	if !w.cut.Load() {
		w.bytes.Add(int64(len(frame.Body())))
		w.out <- frame
	}
	return nil
}

func (w *wire) Receive(ctx context.Context) (attach.Frame, error) {
	select {
	case frame := <-w.in:
		return frame, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestBytesArriveWholeAndBeforeTheExit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := wires()
		sender, receiver := attach.Open(t.Context(), a), attach.Open(t.Context(), b)
		defer sender.Close()
		defer receiver.Close()
		writes := rapid.SliceOfN(rapid.SliceOf(rapid.Byte()), 0, 3*attach.Window).Draw(t, "writes")
		writes = append(writes, bytes.Repeat([]byte{7}, rapid.IntRange(0, 3*attach.MaxBody).Draw(t, "long")))
		go func() {
			for _, data := range writes {
				_ = sender.Stream(sender.Context(), attach.Stdout, bytes.NewReader(data))
			}
			_ = sender.Send(attach.JSON(attach.Exit, attach.Outcome{}))
		}()
		var got []byte
		for frame, err := receiver.Next(); frame.Kind() != attach.Exit; frame, err = receiver.Next() {
			if err != nil || len(frame.Body()) == 0 || len(frame.Body()) > attach.MaxBody {
				t.Fatalf("a frame of %d bytes, and %v", len(frame), err)
			}
			got = append(got, frame.Body()...)
		}
		if !bytes.Equal(got, bytes.Join(writes, nil)) {
			t.Fatal("the bytes differ")
		}
	})
}

func TestAReaderThatStallsHoldsTheSenderButNoSignal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := wires()
		sender, receiver := attach.Open(t.Context(), a), attach.Open(t.Context(), b)
		defer sender.Close()
		defer receiver.Close()
		go sender.Stream(sender.Context(), attach.Stdin, bytes.NewReader(make([]byte, 10<<20))) //nolint:errcheck // it never ends
		time.Sleep(time.Hour)
		if sent := a.bytes.Load(); sent != attach.Window*attach.MaxBody {
			t.Errorf("%d bytes were sent to a reader that took none", sent)
		}
		testbed.Must(t, sender.Send(attach.Bytes(attach.Signal, []byte("INT"))))
		if frame := <-receiver.Controls(); string(frame) != "sINT" {
			t.Errorf("the signal came as %q", frame)
		}

		a.cut.Store(true)
		time.Sleep(time.Minute)
		if cause := context.Cause(receiver.Context()); cause == nil || !strings.Contains(cause.Error(), "nothing was heard") {
			t.Errorf("after a silence the session has %v", cause)
		}
		if frame, err := receiver.Next(); err != nil || len(frame.Body()) != attach.MaxBody {
			t.Errorf("what had arrived is lost: %v", err)
		}
	})
}

func TestALostMessageIsNoticed(t *testing.T) {
	conn := testbed.Connect(t, testbed.NATS(t)).Conn
	sender, err := attach.Subscribe(conn, "back", "there")
	testbed.Must(t, err)
	testbed.Must(t, sender.Send(t.Context(), attach.Frame("unheard")))
	receiver, err := attach.Subscribe(conn, "there", "back")
	testbed.Must(t, errors.Join(err, sender.Send(t.Context(), attach.Frame("heard"))))
	if frame, err := receiver.Receive(t.Context()); err == nil {
		t.Errorf("%q came as if it were the first", frame)
	}
}
