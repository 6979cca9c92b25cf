package stager

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"

	"dea/buildpacks"
	"dea/internal/container"
	"dea/internal/protocol"
	"dea/internal/stack"
)

// compile runs each buildpack's build scripts, in whichever of the two APIs it speaks.
func (t *task) compile(ctx context.Context) error {
	if err := t.writeEnvDir(); err != nil {
		return err
	}
	for i, b := range t.buildpacks {
		t.announce(b)
		if err := t.home.makeDirs(path.Join("deps", b.index)); err != nil {
			return err
		}
		if err := t.build(ctx, b, i == len(t.buildpacks)-1); err != nil {
			t.diagnose()
			return fail(protocol.StagingCompileFailed, "%s: %w", b.name, err)
		}
		t.exports = append(t.exports, inTmp(b.dir, "export"))
	}
	return nil
}

func (t *task) announce(b *buildpack) {
	switch {
	case t.detected != "":
		t.log.step("%s app detected", t.detected)
	case b.builtin != nil:
		t.log.step("Buildpack %s", b.name)
	default:
		t.log.step("Buildpack %s at %.19s", b.name, b.revision)
	}
}

func (t *task) build(ctx context.Context, b *buildpack, last bool) error {
	if b.builtin != nil && b.builtin.Web != nil {
		return t.check(ctx, b)
	}
	cache := path.Join(cacheDir, t.cacheName(b))
	if err := t.tmp.makeDirs(cache); err != nil {
		return err
	}
	supplyArgs := []string{appDir, inTmp(cache), depsDir, b.index}
	finalizes := last && t.has(b, "finalize")
	supplies := t.has(b, "supply") && (!last || finalizes || !t.has(b, "compile"))
	if !supplies && !finalizes {
		if !t.has(b, "compile") {
			return errors.New("it has only bin/finalize, so it must come last")
		}
		return t.script(ctx, b, "compile", t.log, appDir, inTmp(cache), inTmp(envDir))
	}
	if finalizes {
		t.supplied = false
	}
	if supplies {
		if err := t.script(ctx, b, "supply", t.log, supplyArgs...); err != nil {
			return err
		}
	}
	if finalizes {
		return t.script(ctx, b, "finalize", t.log, append(supplyArgs, profileDir)...)
	}
	t.supplied = t.supplied || b.builtin == nil
	return nil
}

func (t *task) check(ctx context.Context, b *buildpack) error {
	// As go install builds it, the server needs the host's C library, or one like it.
	if t.stack.Name != stack.Host && b.builtin.Web(t.app()) == buildpacks.StaticServer {
		if err := t.run(ctx, container.Process{Args: []string{buildpacks.StaticServer, "probe"}, Dir: appDir, Stdout: t.log}); err != nil {
			return fmt.Errorf("dea-static does not run on the stack %s (%w): push to the host stack, or have the operator build dea-static with CGO_ENABLED=0, as make install does", t.stack.Name, err)
		}
	}
	if b.builtin.Check == nil {
		return nil
	}
	args := b.builtin.Check(t.app())
	if args == nil {
		return nil
	}
	return t.run(ctx, container.Process{Args: args, Env: t.fetchEnv(), Dir: appDir, Stdout: t.log})
}

func (t *task) has(b *buildpack, script string) bool {
	return t.tmp.exists(path.Join(b.dir, "bin", script))
}

// script runs one of a buildpack's scripts from the buildpack's own folder, with all that earlier ones provided.
func (t *task) script(ctx context.Context, b *buildpack, name string, stdout io.Writer, args ...string) error {
	prelude := ""
	if t.supplied {
		prelude = suppliedScript + suppliedBuildScript
	}
	command := slices.Concat(t.exports, []string{"--", inTmp(b.dir, "bin", name)}, args)
	err := t.run(ctx, container.Process{Args: bash(prelude+runScript, command...), Env: t.buildEnv(), Dir: inTmp(b.dir), Stdout: stdout})
	if errors.Is(err, statusNotFound) || errors.Is(err, statusNotRunnable) {
		t.warnOfCRLF(b, name)
	}
	return err
}

// warnOfCRLF names a cause that the shell reports as a missing file.
func (t *task) warnOfCRLF(b *buildpack, script string) {
	text, _ := t.tmp.read(path.Join(b.dir, "bin", script), maxTextBytes)
	if end := slices.Index(text, '\n'); end > 0 && text[end-1] == '\r' {
		t.log.warn("bin/%s has Windows line endings. Save it with LF endings.", script)
	}
}

// exitStatus is the failure of a process that ran.
type exitStatus int

const statusNotRunnable, statusNotFound exitStatus = 126, 127

func (s exitStatus) Error() string { return fmt.Sprintf("Script exited with status %d", int(s)) }

// run runs a process in the container, with its standard error in the log.
func (t *task) run(ctx context.Context, process container.Process) error {
	process.Stderr = t.log
	exit, err := t.box.Run(ctx, process)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return err
	case exit.Status != 0:
		return exitStatus(exit.Status)
	}
	return nil
}
