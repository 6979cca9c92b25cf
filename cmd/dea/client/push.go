package client

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"dea/cmd/dea/client/manifest"
	"dea/cmd/dea/client/source"
	"dea/internal/api"
)

func pushCommand() *cobra.Command {
	var flags pushFlags
	cmd := &cobra.Command{
		Use:   "push [APP]",
		Short: "Build an app from its source, and run it",
		Long: `Upload what has changed, build it with buildpacks and roll it out. Prints the app's URL once it answers there.
If the build or the start fails, the version that was running stays up.

Settings come from the flags, then from manifest.yml, then from the app's last release.`,
		Example: `  dea push shop
  dea push                                # every app in manifest.yml
  dea push shop -p target/shop.jar -m 512M -i 2
  dea push shop -b nodejs -b ./my-buildpack -c 'node server.js'
  dea push -f production.yml --vars-file secrets.yml --var instances=4`,
		Args: takes("[APP]"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			plan, err := flags.plan(args, s.progress)
			if err != nil {
				return err
			}
			for i, app := range plan.apps {
				if err := s.push(ctx, app, plan.private); err != nil {
					for _, skipped := range plan.apps[i+1:] {
						s.progress.warn(fmt.Sprintf("%s was not pushed, because %s failed", skipped.Name, app.Name))
					}
					return err
				}
			}
			return nil
		}),
	}
	flags.addTo(cmd)
	return cmd
}

func (s *session) push(ctx context.Context, app manifest.App, private []string) error {
	tree, err := source.App(ctx, app.Path, private...)
	if err != nil {
		return err
	}
	defer tree.Close()
	s.progress.sayf("Pushing %s from %s: %s (%s)", app.Name, app.Path, count(tree.Count, "file"), bytesSize(tree.Bytes))
	s.progress.warn(tree.Warnings...)
	push := app.Push
	push.Files, push.Buildpacks = tree.Files, slices.Clone(push.Buildpacks)
	for i, buildpack := range push.Buildpacks {
		if !filepath.IsAbs(buildpack.Name) {
			continue
		}
		local, err := source.Buildpack(ctx, buildpack.Name)
		if err != nil {
			return fmt.Errorf("buildpack %w", err)
		}
		defer local.Close()
		s.progress.warn(local.Warnings...)
		push.Buildpacks[i].Name = filepath.Base(buildpack.Name)
		if push.Buildpacks[i].Files, err = local.Collect(); err != nil {
			return err
		}
	}

	pushed, err := s.Push(ctx, app.Name, push, s.progress.upload, s.progress.watch)
	if err == nil {
		err = s.awaitAnswer(ctx, pushed)
	}
	if err := s.changed(pushed, err); err != nil {
		return explainNoRoute(err, push)
	}
	if pushed.State == api.AppStopped {
		return nil
	}
	for _, url := range pushed.URLs {
		if _, err := fmt.Fprintln(s.out, url); err != nil {
			return err
		}
	}
	return nil
}

// explainNoRoute is for the commonest mistake with a worker, which Cloud Foundry's rules oblige us to allow.
func explainNoRoute(err error, push api.Push) error {
	if push.NoRoute && push.Processes[api.ProcessWeb].HealthCheck == nil && strings.Contains(err.Error(), "health check") {
		return fmt.Errorf("%w; an app with no route still has the port check, so push a worker with -u process", err)
	}
	return err
}
