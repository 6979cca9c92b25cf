package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"dea/internal/api"
	"dea/internal/plain"
)

func appsCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "apps",
		Short:   "List the apps",
		Example: "  dea apps\n  dea apps --json",
		Args:    takes(),
	}, func(ctx context.Context, s *session, _ []string) ([]api.App, error) {
		return s.Apps(ctx)
	}, func(p *page, apps []api.App) {
		p.row("NAME", "STATE", "PROCESSES", "URLS")
		for _, app := range apps {
			p.row(app.Name, app.State, processCounts(app), strings.Join(app.URLs, " "))
		}
	})
}

func processCounts(app api.App) string {
	var counts []string
	for _, process := range app.Processes {
		if process.Instances > 0 {
			counts = append(counts, fmt.Sprintf("%s:%d/%d", process.Type, process.Running, process.Instances))
		}
	}
	return strings.Join(counts, " ")
}

func appCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "app APP",
		Short:   "Show an app's routes, processes and instances",
		Example: "  dea app shop\n  dea app shop --json",
		Args:    takes("APP"),
	}, func(ctx context.Context, s *session, args []string) (api.App, error) {
		return s.AppWithUsage(ctx, args[0])
	}, showApp)
}

func showApp(p *page, app api.App) {
	p.row("Name:", app.Name)
	p.row("State:", app.State)
	if app.SleepAfterSeconds > 0 {
		p.row("Sleep:", describeSleep(app))
	}
	p.row("Release:", app.Release)
	p.row("URLs:", strings.Join(app.URLs, " "))
	p.row("Stack:", app.Stack)
	if len(app.NodeLabels) > 0 {
		p.row("Node labels:", app.NodeLabels)
	}
	p.row("Buildpacks:", strings.Join(app.Buildpacks, " "))
	p.row()
	showProcesses(p, app)
	instances := slices.Concat(app.Instances, app.Crashes)
	if len(instances) == 0 {
		return
	}
	p.row()
	p.row("INSTANCE", "ID", "STATE", "SINCE", "RELEASE", "NODE", "CPU", "MEMORY", "DISK", "DETAILS")
	for _, in := range instances {
		var cpu, memory, disk string
		if in.Usage != nil {
			cpu, memory, disk = fmt.Sprintf("%.1f%%", 100*in.Usage.CPU), bytesSize(in.Usage.Memory), bytesSize(in.Usage.Disk)
		}
		p.row(fmt.Sprintf("%s.%d", in.Process, in.Index), short(in.ID), in.State, localTime(in.Since), in.Release,
			short(in.Node), cpu, memory, disk, details(in))
	}
	for _, in := range app.Instances {
		for _, warning := range in.Warnings {
			p.row(fmt.Sprintf("Warning: %s.%d: %s", in.Process, in.Index, warning))
		}
	}
	for _, in := range app.Instances {
		if in.LastLines != "" {
			p.row()
			p.row(fmt.Sprintf("The last log lines of %s.%d:", in.Process, in.Index))
			for line := range strings.Lines(plain.Text(in.LastLines)) {
				p.row("  " + strings.TrimRight(line, "\n"))
			}
		}
	}
}

func showProcesses(p *page, app api.App) {
	p.row("PROCESS", "RUNNING", "MEMORY", "DISK", "HEALTH CHECK", "COMMAND")
	for _, process := range app.Processes {
		check := strings.TrimSpace(string(process.HealthCheck.Type) + " " + process.HealthCheck.Endpoint)
		p.row(process.Type, fmt.Sprintf("%d/%d", process.Running, process.Instances), megabytesSize(process.MemoryMB),
			megabytesSize(process.DiskMB), check, strings.TrimSpace(process.Command))
	}
}

func details(in api.Instance) string {
	var parts []string
	if in.Reason != "" {
		parts = append(parts, in.Reason)
	}
	if in.ExitDescription != "" {
		parts = append(parts, "last exit: "+in.ExitDescription)
	}
	if in.Crashes > 0 {
		parts = append(parts, "crashed "+count(in.Crashes, "time"))
	}
	return strings.Join(parts, "; ")
}

func releasesCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "releases APP",
		Short:   "List an app's releases, and what built them",
		Example: "  dea releases shop",
		Args:    takes("APP"),
	}, func(ctx context.Context, s *session, args []string) ([]api.Release, error) {
		return s.Releases(ctx, args[0])
	}, func(p *page, releases []api.Release) {
		p.row("RELEASE", "STATE", "CREATED", "DROPLET", "BUILDPACKS", "DESCRIPTION")
		for _, release := range releases {
			var buildpacks []string
			for _, used := range release.Buildpacks {
				_, digest, _ := strings.Cut(used.Revision, ":")
				buildpacks = append(buildpacks, used.Name+"@"+short(cmp.Or(digest, used.Revision)))
			}
			p.row(release.Number, release.State, localTime(release.Created), short(release.Droplet),
				strings.Join(buildpacks, " "), release.Description)
		}
	})
}

func eventsCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "events APP",
		Short:   "List what has happened to an app, oldest first",
		Example: "  dea events shop",
		Args:    takes("APP"),
	}, func(ctx context.Context, s *session, args []string) ([]api.Event, error) {
		return s.Events(ctx, args[0])
	}, func(p *page, events []api.Event) {
		p.row("TIME", "EVENT", "BY", "DETAILS")
		for _, event := range events {
			p.row(localTime(event.Time), event.Type, event.Actor, event.Message)
		}
	})
}
