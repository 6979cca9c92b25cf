package instance

import (
	"context"
	"time"

	"dea/internal/container"
	"dea/internal/protocol"
)

// rejoinPatience is short, because the agent serves nobody until every instance is resumed.
const rejoinPatience = 2 * time.Second

// Resume takes up an instance that an earlier agent saved. The container is nil if it is gone. Run comes next.
func Resume(ctx context.Context, node *Node, saved Record, box *container.Container) *Instance {
	in := newInstance(node, saved)
	_ = in.moveTo(protocol.Resuming) // from BORN it cannot fail
	if in.box = box; box != nil {
		in.files.Store(box)
		in.droplet = node.Droplets.Hold(saved.SHA1)
		ctx, cancel := context.WithTimeout(ctx, rejoinPatience)
		defer cancel()
		var err error
		if in.app, err = box.Rejoin(ctx); err != nil && saved.State != protocol.Crashed {
			in.log.Warn("the container does not answer", "error", err)
		}
	}

	if saved.Live() && in.app == nil {
		in.crash(notExited, "cannot be determined: the instance was lost when its node or agent restarted")
		in.Discard()
		return in
	}
	if saved.Live() && in.app.Exit() != nil {
		in.fail(ctx, errExited)
		return in
	}
	_ = in.edit(func(r *Record) error { // RESUMING leads to every state that is saved
		defer func() { r.Since = saved.Since }()
		return r.moveTo(saved.State)
	})
	if saved.State == protocol.Stopping {
		in.tell(stopOrder{})
	}
	if box == nil {
		in.Discard()
	}
	return in
}
