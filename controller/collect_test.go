package controller

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/nats-io/nats.go/jetstream"

	"dea/internal/api"
	"dea/internal/logfile"
	"dea/internal/natsd"
	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestCollectedLogsAreBoundedAndGoWithTheirApp(t *testing.T) {
	p := newPlatform(t)
	p.push("shop", procfile("web: serve"))
	app := protocol.AppID(must(p.App(t.Context(), "shop"))(t).ID)
	js := must(jetstream.New(testbed.Connect(t, p.nats.URL(natsd.Store)).Conn))(t)
	storedBytes := func() uint64 { return must(js.Stream(t.Context(), "OBJ_dea"))(t).CachedInfo().State.Bytes }
	node := testbed.Connect(t, p.nats.URL(natsd.Bus))
	answers := testbed.Listen[protocol.LogsTaken](t, node, protocol.SubjectLogsTaken("n1"))
	ticket := p.agent.started()[0].LogTicket
	encoder, number := must(zstd.NewWriter(nil))(t), int64(0)
	send := func(count, padding int) {
		var batch protocol.FinishedLogs
		for range count {
			number++
			text := logfile.Line{Time: number, Text: fmt.Append(nil, "line ", number)}.Append(nil)
			noise := make([]byte, padding) // it does not compress, and is never read
			rand.Read(noise)
			lines := encoder.EncodeAll(append(append(text, logfile.End...), noise...), nil)
			batch.Logs = append(batch.Logs, protocol.FinishedLog{App: app, Version: "old.1.x", ID: fmt.Sprint("i", number), Last: number, Lines: lines, Ticket: ticket})
		}
		for range 2 { // as after an answer that was lost
			node.Send(protocol.SubjectFinishedLogs("n1"), batch)
			if taken := answers.Next(); len(taken.IDs) != count {
				t.Fatalf("of %d logs, %d were taken", count, len(taken.IDs))
			}
		}
	}
	wantLast := func(count int64) {
		t.Helper()
		next := number - count + 1
		testbed.Must(t, p.Logs(t.Context(), "shop", api.LogQuery{Lines: 1000, Process: "old"}, nil, func(line api.LogLine) {
			if line.Text != fmt.Sprint("line ", next) {
				t.Fatalf("%q comes in the place of line %d", line.Text, next)
			}
			next++
		}, func() {}))
		if next != number+1 {
			t.Fatalf("the lines end before %d", next)
		}
	}

	for range 3 {
		send(200, 0)
	}
	wantLast(keptLogs)
	for range 20 {
		send(1, 500<<10)
	}
	p.stop()
	p.startController()
	wantLast(16)
	eventuallyEqual(t, func() bool { return storedBytes() < keptLogBytes+64<<10 }, true)
	testbed.Must(t, p.Delete(t.Context(), "shop"))
	send(1, 0)
	eventuallyEqual(t, storedBytes, 0)
	equal(t, slices.Contains(must(must(js.KeyValue(t.Context(), "dea"))(t).Keys(t.Context()))(t), logsKey(app)), false)
}

func TestANodeGivesOnlyItsOwnLogs(t *testing.T) {
	p := newPlatform(t)
	shop, cart := p.push("shop", procfile("web: serve")).app, p.push("cart", procfile("web: serve")).app
	ticket, conn := p.agent.started()[0].LogTicket, testbed.Connect(t, p.nats.URL(natsd.Bus))
	second := startAgent(t, p.nats.URL(natsd.Bus), "n2", 8192)
	eventuallyEqual(t, func() int { return len(must(p.Nodes(t.Context()))(t)) }, 2)
	must(p.Scale(t.Context(), "shop", api.Scale{Instances: new(2)}, nil))(t)
	eventuallyEqual(t, second.holds, []string{"serve RUNNING"})

	send := func(node string, app api.App, id, ticket string) {
		text := append(logfile.Line{Time: 1, Text: []byte("sent as " + id)}.Append(nil), logfile.End...)
		log := protocol.FinishedLog{App: protocol.AppID(app.ID), ID: id, Ticket: ticket, Last: 1, Lines: must(zstd.NewWriter(nil))(t).EncodeAll(text, nil)}
		answers := testbed.Listen[protocol.LogsTaken](t, conn, protocol.SubjectLogsTaken(node))
		conn.Send(protocol.SubjectFinishedLogs(node), protocol.FinishedLogs{Logs: []protocol.FinishedLog{log}})
		equal(t, answers.Next().IDs, []string{id})
	}
	send("n1", shop, "no ticket", "")
	send("n1", cart, "another app's ticket", ticket)
	send("n2", shop, "another node's ticket", ticket)
	send("n1", shop, "n2-1", ticket)
	send("n1", shop, "its own", ticket)
	send("n1", shop, "its build", p.agent.built()[0].request.LogTicket)
	sent := slices.DeleteFunc(slices.Concat(p.logs("shop"), p.logs("cart")), func(line string) bool { return !strings.Contains(line, "sent as") })
	equal(t, sent, []string{"staging stdout sent as its build", "staging stdout sent as its own"})
}
