package stager

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"dea/buildpacks"
	"dea/internal/appenv"
	"dea/internal/container"
	"dea/internal/protocol"
)

const maxBuildpacks = 32

// buildpack is one that is in the container.
type buildpack struct {
	source
	index    string // its place in the build, from 0
	dir      string // beneath /tmp
	revision string
}

func newBuildpack(from source, index int) *buildpack {
	return &buildpack{source: from, index: strconv.Itoa(index), dir: path.Join(buildpacksDir, strconv.Itoa(index))}
}

// chooseBuildpacks fetches those that are named, or else the first that claims the app.
func (t *task) chooseBuildpacks(ctx context.Context) error {
	names, err := t.namedBuildpacks()
	if err != nil {
		return fail(protocol.StagingBuildpackUnusable, ".buildpacks: %w", err)
	}
	if len(names) == 0 {
		return t.detect(ctx)
	}
	if len(names) > maxBuildpacks {
		return fail(protocol.StagingBuildpackUnusable, "%d are named, over the limit of %d", len(names), maxBuildpacks)
	}
	for i, name := range names {
		from, err := parseSource(name, t.request.AdminBuildpacks)
		if err != nil {
			return fail(protocol.StagingBuildpackUnusable, "%w", err)
		}
		t.buildpacks = append(t.buildpacks, newBuildpack(from, i))
	}
	fetches, ctx := errgroup.WithContext(ctx)
	fetches.SetLimit(4)
	for _, b := range t.buildpacks {
		fetches.Go(func() error { return t.fetch(ctx, b) })
	}
	return fetches.Wait()
}

// namedBuildpacks are the request's, or else those that the app names in either of Dokku's ways.
func (t *task) namedBuildpacks() ([]string, error) {
	asked := t.request.Properties
	if len(asked.Buildpacks) > 0 {
		return asked.Buildpacks, nil
	}
	if name := cmp.Or(asked.Buildpack, asked.BuildpackGitURL, asked.BuildpackKey, appenv.LookUp(asked.Env, "BUILDPACK_URL")); name != "" {
		return []string{name}, nil
	}
	raw, err := t.home.read("app/.buildpacks", maxTextBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	lines, err := meaningfulLines(raw)
	var names []string
	for _, line := range lines {
		names = append(names, strings.Fields(line.text)[0])
	}
	return names, err
}

// detect tries the admin buildpacks, then the built-in ones. The former are fetched one at a time, since together
// they can be larger than the container's disk.
func (t *task) detect(ctx context.Context) error {
	for i := range t.request.AdminBuildpacks {
		b := newBuildpack(adminSource(&t.request.AdminBuildpacks[i]), 0)
		if err := t.fetch(ctx, b); err != nil {
			return err
		}
		var said cappedBuffer
		if t.has(b, "detect") && t.script(ctx, b, "detect", &said, appDir) == nil {
			t.buildpacks = []*buildpack{b}
			t.detected = cmp.Or(strings.TrimSpace(string(said.data[:min(len(said.data), 255)])), b.name)
			return nil
		}
		remove := container.Process{Args: bash(`chmod -R u+rwX "$1"; rm -rf "$1"`, inTmp(buildpacksDir, b.index)), Env: t.stack.Env, Dir: tmpDir, Stdout: t.log}
		if err := errors.Join(t.box.KillAll(ctx), t.run(ctx, remove)); err != nil {
			return err
		}
	}
	builtin := buildpacks.Detect(t.app())
	for _, advice := range buildpacks.Advice(t.app(), builtin) {
		t.log.warn("%s", advice)
	}
	if builtin == nil {
		t.warnOfMisnamedProcfile()
		return fail(protocol.StagingNoAppDetected, "add a Procfile with a line such as \"web: ./server\", or name a buildpack with -b (%s, or a URL)",
			strings.Join(buildpacks.Names(), ", "))
	}
	t.buildpacks, t.detected = []*buildpack{newBuildpack(builtinSource(builtin), 0)}, builtin.Title
	return t.fetch(ctx, t.buildpacks[0])
}

func (t *task) app() buildpacks.App {
	files, _ := fs.Sub(t.home, "app") // fails only on a malformed name
	return buildpacks.App{Files: files, HasCommand: t.request.Properties.Meta.Command != ""}
}
