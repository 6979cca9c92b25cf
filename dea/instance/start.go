package instance

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"dea/internal/container"
	"dea/internal/metrics"
	"dea/internal/promise"
	"dea/internal/protocol"
)

// prepare leaves a container that has the droplet, and the app's environment.
func (in *Instance) prepare() *promise.Promise {
	return promise.Serial(
		promise.New("find stack", in.findStack),
		promise.Parallel(
			promise.New("create container", in.createContainer).Undo(in.undoContainer),
			promise.New("fetch droplet", in.fetchDroplet).Undo(in.undoDroplet),
		),
		promise.New("mount droplet", in.mountDroplet),
	)
}

func (in *Instance) start(ctx context.Context) error {
	launch := promise.Serial(
		in.prepare(),
		in.script("before_start", in.node.Scripts.BeforeStart),
		promise.New("launch", in.launch),
	)
	if in.app != nil { // an earlier agent got this far
		launch = promise.Serial()
	}
	pipeline := promise.Serial(
		launch,
		promise.New("await health", in.awaitHealth),
		promise.New("announce", in.announce),
		in.script("after_start", in.node.Scripts.AfterStart),
	)
	if err := metrics.Resolve(ctx, "start", pipeline); err != nil {
		in.log.Info("not started", "error", err, "took", pipeline)
		return err
	}
	in.log.Info("started", "took", pipeline)
	return nil
}

func (in *Instance) findStack(context.Context) (err error) {
	in.stack, err = in.node.Stacks.Get(in.order.Stack)
	return err
}

func (in *Instance) createContainer(ctx context.Context) (err error) {
	in.box, err = in.node.Containers.Claim(ctx, container.Spec{
		Stack: in.stack, Limits: in.node.ContainerLimits(in.order.Limits), Egress: in.order.Egress, Inbound: true,
	})
	return err
}

func (in *Instance) fetchDroplet(ctx context.Context) (err error) {
	in.droplet, err = in.node.Droplets.Acquire(ctx, in.order.SHA1, in.order.DropletURL)
	return err
}

// Once there are files to read, a failed start keeps its container and droplet until the crash is discarded.
func (in *Instance) undoContainer(context.Context) error {
	if in.files.Load() != nil {
		return nil
	}
	box := in.box
	in.box = nil
	return box.Destroy()
}

func (in *Instance) undoDroplet(context.Context) error {
	if in.files.Load() == nil {
		in.droplet.Release()
	}
	return nil
}

func (in *Instance) mountDroplet(ctx context.Context) error {
	if built := in.droplet.Platform; built != "" && built != in.stack.Platform {
		return fmt.Errorf("the droplet was built on %.80s, and stack %s here is %s: push the app again", built, in.stack.Name, in.stack.Platform)
	}
	if err := in.box.MountHome(in.droplet.Dir); err != nil {
		return err
	}
	in.files.Store(in.box)
	registry, err := in.join(ctx)
	if err != nil {
		return err
	}
	in.env = in.environment(registry)
	for _, variable := range in.env { // the message's own were checked, but not those made from its services
		if err := protocol.ValidateEnv([]string{variable}); err != nil {
			return err
		}
	}
	return nil
}

func (in *Instance) launch(ctx context.Context) error {
	process, err := in.appProcess()
	if err != nil {
		return err
	}
	if in.app, err = in.box.Launch(ctx, process); err != nil {
		return err
	}
	probe := chooseProbe(*in.order, in.droplet.StateFile, in.node.HealthTimeout)
	in.order, in.env = nil, nil
	close(in.launched)
	return in.edit(func(r *Record) error {
		r.Probe = probe
		in.noteContainer(r)
		return nil
	})
}

func (in *Instance) noteContainer(r *Record) {
	r.Container = new(in.box.Handle())
	if r.Container.Port != 0 {
		r.Port = r.Container.Port
	}
}

func (in *Instance) announce(context.Context) error {
	return in.edit(func(r *Record) error {
		r.Healthy = true
		if r.State == protocol.Evacuating {
			return nil
		}
		return r.moveTo(protocol.Running)
	})
}

// script is a step that runs one of the operator's hook scripts in the container. Its output joins the app's logs.
func (in *Instance) script(name, text string) *promise.Promise {
	if text == "" {
		return promise.Serial()
	}
	return promise.New(name, func(ctx context.Context) error {
		exit, err := in.box.Run(ctx, container.Process{
			Args: []string{bash, "-c", text, name}, Env: in.env, Dir: container.HomeDir, Private: true,
		})
		if err == nil && exit.Signal == int(syscall.SIGKILL) && in.app != nil && errors.Is(in.pause(ctx, time.Second), errExited) {
			return errExited // which took the hook with it
		}
		if err == nil && exit.Status != 0 {
			err = fmt.Errorf("the hook exited with status %d", exit.Status)
		}
		return err
	}).Within(scriptLimit)
}

var errNoCommand = errors.New("missing start command")
