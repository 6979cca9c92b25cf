package controller

import (
	"crypto/rand"
	"fmt"
	"slices"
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
	answers := testbed.Listen[protocol.LogsTaken](t, node, protocol.SubjectLogsTaken("gone"))
	encoder, number := must(zstd.NewWriter(nil))(t), int64(0)
	send := func(count, padding int) {
		var batch protocol.FinishedLogs
		for range count {
			number++
			text := logfile.Line{Time: number, Text: fmt.Append(nil, "line ", number)}.Append(nil)
			noise := make([]byte, padding) // it does not compress, and is never read
			rand.Read(noise)
			lines := encoder.EncodeAll(append(append(text, logfile.End...), noise...), nil)
			batch.Logs = append(batch.Logs, protocol.FinishedLog{App: app, Version: "old.1.x", ID: fmt.Sprint("i", number), Last: number, Lines: lines})
		}
		for range 2 { // as after an answer that was lost
			node.Send(protocol.SubjectFinishedLogs("gone"), batch)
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
