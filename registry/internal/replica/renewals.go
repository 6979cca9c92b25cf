package replica

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"dea/internal/bus"
	"dea/internal/wait"
	"dea/registry/internal/table"
)

const (
	// shareInterval is short beside the shortest lease, which is a second.
	shareInterval = 100 * time.Millisecond
	// batchBytes of keys stay under NATS's usual max_payload, however JSON escapes them.
	batchBytes      = 128 << 10
	renewalOverhead = 16
)

type renewalBatch struct {
	Renewals []table.Renewal `json:"renewals"`
}

func (r *Replica) shareRenewals(ctx context.Context) {
	for wait.Sleep(ctx, shareInterval) {
		// Renewals that are taken while NATS is away are dropped: sent late, they would extend the leases of the dead.
		for renewals := r.table.TakeRenewals(); len(renewals) > 0 && r.conn.IsConnected(); {
			count := 0
			for size := 0; count < len(renewals) && size < batchBytes; count++ {
				size += len(renewals[count].App) + len(renewals[count].ID) + renewalOverhead
			}
			r.conn.Send(renewalsPrefix+r.id, renewalBatch{renewals[:count]})
			renewals = renewals[count:]
		}
	}
}

func (r *Replica) subscribeToRenewals() (*nats.Subscription, error) {
	merge := bus.Handler(r.conn, func(batch renewalBatch, _ string) { r.table.MergeRenewals(batch.Renewals) })
	return r.conn.Subscribe(renewalsPrefix+"*", func(msg *nats.Msg) {
		if msg.Subject != renewalsPrefix+r.id {
			merge(msg)
		}
	})
}
