package stager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"dea/internal/archive"
	"dea/internal/container"
	"dea/internal/droplet"
	"dea/internal/network"
	"dea/internal/promise"
	"dea/internal/protocol"
	"dea/internal/stack"
	"dea/internal/transfer"
)

// The app is built where it will run. What must stay out of the droplet is in /tmp.
const (
	homeDir    = container.HomeDir
	appDir     = container.AppDir
	depsDir    = homeDir + "/deps"
	profileDir = homeDir + "/profile.d"
	tmpDir     = "/tmp"

	// Beneath tmpDir.
	buildpacksDir = "buildpacks"
	cacheDir      = "cache"
	envDir        = "env"
)

func inTmp(names ...string) string { return path.Join(tmpDir, path.Join(names...)) }

// task is one staging. Steps that run in parallel set different fields.
type task struct {
	*Stager
	request protocol.StagingRequest
	stack   *stack.Stack
	limits  protocol.Limits
	log     *taskLog

	box       *container.Container
	home, tmp workspace
	hadCache  bool

	buildpacks []*buildpack
	detected   string   // empty if the buildpacks were named
	exports    []string // the export files of the buildpacks that have run
	supplied   bool     // a supply script's work waits for a finalize script that may never come
	released   releaseInfo

	outOfMemory, outOfDisk bool
	refusals               []network.Refusal
	procfile, processes    map[string]string

	contents                   workspace // the droplet, unpacked
	packedDroplet, packedCache *os.File
	droplet                    *droplet.Droplet
}

func (s *Stager) newTask(request protocol.StagingRequest) (*task, error) {
	root, err := s.cfg.Stacks.Get(request.Stack)
	if errors.Is(err, stack.ErrUnknown) {
		return nil, &failure{kind: protocol.StagingUnknownStack, summary: fmt.Sprintf("Error staging: Stack %.100s does not exist", request.Stack)}
	} else if err != nil {
		return nil, err
	}
	log, err := s.logs.open(request.TaskID)
	return &task{Stager: s, request: request, stack: root, limits: s.Limits(request), log: log}, err
}

func (t *task) pipeline() *promise.Promise {
	return promise.Serial(
		promise.New("queue", t.awaitTurn).Undo(t.leaveQueue),
		promise.New("create container", t.createContainer).Undo(t.destroyContainer),
		promise.New("lay out", t.layOut),
		promise.Parallel(
			promise.New("download package", t.downloadPackage),
			promise.New("restore cache", t.restoreCache),
		),
		promise.Serial(
			promise.New("trust certificates", t.trustCertificates),
			promise.New("choose buildpacks", t.chooseBuildpacks),
			promise.New("compile", t.compile),
			promise.New("release", t.release),
		).Within(t.cfg.Timeout),
		promise.New("kill leftovers", t.killLeftovers),
		promise.New("find processes", t.findProcesses),
		promise.New("assemble", t.assemble),
		promise.Parallel(
			promise.New("pack droplet", t.packDroplet).Undo(t.discardDroplet),
			promise.New("pack cache", t.packCache).Undo(t.discardCache),
		),
		promise.Parallel(
			promise.New("upload droplet", t.uploadDroplet),
			promise.New("upload cache", t.uploadCache),
		),
	)
}

func (t *task) awaitTurn(ctx context.Context) error {
	select {
	case t.turns <- struct{}{}:
		return nil
	default:
	}
	t.log.step("Waiting for other builds on this node")
	select {
	case t.turns <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *task) leaveQueue(context.Context) error {
	<-t.turns
	return nil
}

func (t *task) createContainer(ctx context.Context) (err error) {
	// The wait in the queue may have outlasted a version of the stack.
	if t.stack, err = t.cfg.Stacks.Get(t.request.Stack); err != nil {
		return err
	}
	t.box, err = t.cfg.Containers.Claim(ctx, container.Spec{
		Stack: t.stack,
		Limits: container.Limits{
			MemoryMB: t.limits.MemoryMB, DiskMB: t.limits.DiskMB, FDs: t.limits.FDs,
			Processes: maxProcesses, Inodes: t.cfg.Inodes, CPUShares: t.cfg.CPUShares,
		},
		Egress: slices.Concat(t.cfg.Egress, t.request.Egress),
	})
	return err
}

func (t *task) destroyContainer(context.Context) error {
	for _, root := range []*os.Root{t.contents.root, t.tmp.root} {
		if root != nil {
			root.Close()
		}
	}
	return t.box.Destroy()
}

// clearUp follows a pipeline that succeeded; one that fails undoes itself.
func (t *task) clearUp(ctx context.Context) error {
	return errors.Join(t.destroyContainer(ctx), t.leaveQueue(ctx))
}

func (t *task) layOut(context.Context) error {
	if err := t.box.MountHome(""); err != nil {
		return err
	}
	tmp, err := t.box.Tmp()
	if err != nil {
		return err
	}
	t.home, t.tmp = workspace{t.box.Home(), t.box.Owner()}, workspace{tmp, t.box.Owner()}
	return errors.Join(t.home.makeDirs("app", "deps", "profile.d"), t.tmp.makeDirs(buildpacksDir, cacheDir, envDir))
}

func (t *task) downloadPackage(ctx context.Context) error {
	var totals archive.Totals
	err := transfer.Client{}.Download(ctx, t.request.PackageURL, archive.MaxPacked, func(body io.Reader) (err error) {
		totals, err = t.unpack(ctx, body, t.home, "app")
		return err
	})
	if err != nil {
		return fail(protocol.StagingDownloadFailed, "the app's package: %w", err)
	}
	t.log.step("Downloaded app package (%s)", size(totals.Bytes))
	return nil
}

// killLeftovers ends the daemons that buildpacks left, so that the files hold still while the host reads them.
func (t *task) killLeftovers(ctx context.Context) error { return t.box.KillAll(ctx) }

// assemble makes Diego's layout. What tools put in $HOME, credentials among it, stays behind.
func (t *task) assemble(context.Context) (err error) {
	if t.contents, err = t.home.gather(".", "app", "deps", "profile.d"); err != nil {
		return err
	}
	if err := t.contents.makeDirs("deps", "profile.d", "logs", "tmp"); err != nil {
		return err
	}
	if script := configVarsScript(t.released.ConfigVars); script != "" {
		if err := t.contents.write("profile.d/000-config-vars.sh", []byte(script), 0o644); err != nil {
			return err
		}
	}
	if t.supplied {
		return t.contents.write("profile.d/000-a-supplied.sh", []byte(suppliedScript+suppliedStartScript), 0o644)
	}
	return nil
}

func (t *task) startCommand() string {
	return cmp.Or(t.request.Properties.Meta.Command, t.processes["web"])
}

func (t *task) packDroplet(ctx context.Context) (err error) {
	if t.packedDroplet, err = t.scratch(); err != nil {
		return err
	}
	info := droplet.StagingInfo{DetectedBuildpack: t.detected, StartCommand: t.startCommand(), Platform: t.stack.Platform}
	limits := archive.Limits{Unpacked: min(int64(t.limits.DiskMB)*protocol.MB, archive.MaxUnpacked)}
	if t.droplet, err = t.cfg.Droplets.Add(ctx, t.contents.root, info, t.packedDroplet, limits); err != nil {
		t.packedDroplet.Close()
		t.outOfDisk = t.home.isFull()
	}
	if errors.Is(err, archive.ErrLimit) {
		return fail(protocol.StagingOutOfDisk, "the droplet: %w", err)
	}
	return err
}

func (t *task) discardDroplet(context.Context) error {
	t.packedDroplet.Close()
	t.droplet.Release()
	return nil
}

func (t *task) uploadDroplet(ctx context.Context) error {
	defer t.packedDroplet.Close()
	info, err := t.packedDroplet.Stat()
	if err != nil {
		return err
	}
	t.log.step("Uploading droplet (%s)", size(info.Size()))
	if err := (transfer.Client{}).Upload(ctx, t.request.UploadURL, t.packedDroplet, "droplet.tgz"); err != nil {
		return fail(protocol.StagingUploadFailed, "the droplet: %w", err)
	}
	return nil
}

func (t *task) fill(reply *protocol.StagingReply) {
	reply.SHA1 = &t.droplet.SHA1
	reply.DetectedBuildpack, reply.StartCommand = orNull(t.detected), orNull(t.startCommand())
	reply.Procfile, reply.Processes = t.procfile, t.processes
	if admin := t.last().admin; admin != nil {
		reply.BuildpackKey = &admin.Key
	}
	for _, b := range t.buildpacks {
		reply.Buildpacks = append(reply.Buildpacks, protocol.BuildpackUsed{Name: b.name, Revision: b.revision})
	}
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
