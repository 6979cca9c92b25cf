package dea

import (
	"context"
	"time"

	"dea/internal/network"
)

// watchRefusals has instances tell their logs of the calls that the egress rules refuse.
func (a *Agent) watchRefusals(ctx context.Context) {
	repeat(ctx, nil, func() {
		// It fails while a flushed ruleset waits to be mended, which has its own line in the log.
		if refusals, _ := a.node.Containers.Refusals(); len(refusals) > 0 {
			for _, in := range a.instances.all() {
				in.NoteRefusals(refusals)
			}
		}
	}, func() time.Duration { return network.RefusalMemory / 5 })
}
