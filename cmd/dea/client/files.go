package client

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"dea/cmd/dea/client/signed"
	"dea/internal/api"
	"dea/internal/cli"
	"dea/internal/plain"
	"dea/internal/protocol"
)

func filesCommand() *cobra.Command {
	var which instanceChoice
	var printURL, follow, asJSON bool
	var output, maxSize string
	cmd := &cobra.Command{
		Use:   "files APP [PATH]",
		Short: "List, print, download or follow an instance's files",
		Long: `List a folder of an instance, print or follow a file, or download either. PATH is from /home/vcap, and the app is in app.
A file that is sent to a pipe or another file keeps every byte.`,
		Example: `  dea files shop app
  dea files shop logs/stderr.log -i 1
  dea files shop app/log/production.log -f
  dea files shop app/uploads -o .
  dea files shop app/heap.dump --instance 3fa9c1d2 -o heap.dump
  curl "$(dea files shop logs/stdout.log --url)&tail"`,
		Args: takes("APP", "[PATH]"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			maxBytes, err := units.RAMInBytes(maxSize)
			if err != nil || maxBytes <= 0 || maxBytes > 1<<60 {
				return cli.Usagef("--max-size must be a size such as 20G")
			}
			app, err := s.appFor(ctx, args[0], which)
			if err != nil {
				return err
			}
			in, err := which.pick(app)
			if err != nil {
				return err
			}
			file := &signed.File{Client: s.Client, App: app.Name, Instance: in.ID}
			if len(args) > 1 {
				file.Path = fromHome(args[1])
			}
			switch {
			case follow:
				ctx, stop := untilInterrupted(ctx)
				defer stop()
				return s.tailFile(ctx, file)
			case output != "" && output != "-":
				ctx, stop := untilInterrupted(ctx) // so that the part that has come is removed
				defer stop()
				return s.downloadFile(ctx, file, output, maxBytes)
			case !printURL:
				return s.printFile(ctx, file, asJSON)
			}
			url, err := file.URL(ctx)
			if err == nil {
				_, err = fmt.Fprintln(s.out, url)
			}
			return err
		}),
	}
	flags := cmd.Flags()
	flags.IntVarP(&which.index, "index", "i", 0, "the instance's `INDEX`")
	flags.StringVar(&which.process, "process", "", "the instance's process `TYPE` (default: web, or the one that runs)")
	flags.StringVar(&which.id, "instance", "", "the `ID` of an instance, as dea app shows it; reaches one that crashed")
	flags.BoolVar(&printURL, "url", false, "print the signed URL, which works for an hour and needs no token")
	flags.BoolVarP(&follow, "follow", "f", false, "print a file's last 10 lines, and go on until interrupted")
	flags.StringVarP(&output, "output", "o", "", "download the file or folder to this new `PATH`, or into it if it is a folder")
	flags.StringVar(&maxSize, "max-size", "8G", "refuse a download of over this `SIZE`")
	flags.BoolVar(&asJSON, "json", false, "list a folder as JSON")
	cmd.MarkFlagsMutuallyExclusive("url", "follow", "output", "json")
	cmd.MarkFlagsMutuallyExclusive("instance", "index")
	cmd.MarkFlagsMutuallyExclusive("instance", "process")
	return cmd
}

// fromHome also takes a path as the app's own messages spell it.
func fromHome(name string) string {
	if inside, ok := strings.CutPrefix(name+"/", "/home/vcap/"); ok {
		name = inside
	}
	return strings.Join(slices.DeleteFunc(strings.Split(name, "/"), func(step string) bool { return step == "" || step == "." }), "/")
}

func openFile(ctx context.Context, file *signed.File, parameters url.Values, header http.Header) (*http.Response, error) {
	response, err := file.Get(ctx, parameters, header)
	name := cmp.Or(file.Path, "/home/vcap")
	switch status := signed.Status(err); {
	case status == http.StatusNotFound:
		return nil, fmt.Errorf("read %s: %w; paths are from /home/vcap, so try dea files %s app", name, err, file.App)
	case status == http.StatusForbidden:
		return nil, fmt.Errorf("read %s: %w; it must be a file or a folder beneath /home/vcap; dea exec reaches the rest", name, err)
	case err != nil:
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	return response, nil
}

// fileOutput is standard output, made safe if it is a terminal.
func (s *session) fileOutput() (_ io.Writer, flush func()) {
	if !isTerminal(s.out) {
		return s.out, func() {}
	}
	lines := &plain.Lines{Emit: func(lines []string) { fmt.Fprintln(s.out, strings.Join(lines, "\n")) }}
	return lines, lines.Flush
}

func (s *session) printFile(ctx context.Context, file *signed.File, asJSON bool) error {
	var parameters url.Values
	if asJSON {
		parameters = url.Values{"format": {"json"}}
	}
	response, err := openFile(ctx, file, parameters, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if asJSON && response.Header.Get(headerListing) == "" {
		return fmt.Errorf("%s is a file, and --json lists a folder", file.Path)
	}
	out, flush := s.fileOutput()
	defer flush()
	// Without the wrapper a file would be written in pieces of 32 KB.
	if _, err := io.CopyBuffer(struct{ io.Writer }{out}, response.Body, make([]byte, 1<<20)); err != nil {
		return fmt.Errorf("copy %s: %w", file.Path, err)
	}
	return nil
}

type instanceChoice struct {
	process, id string
	index       int
}

// pick prefers the instance that serves, then one that is starting or has crashed, then the last that crashed before.
func (c instanceChoice) pick(app api.App) (api.Instance, error) {
	crashes := slices.Clone(app.Crashes)
	slices.Reverse(crashes)
	all := slices.DeleteFunc(slices.Concat(app.Instances, crashes), func(in api.Instance) bool { return in.ID == "" })
	if len(all) == 0 {
		return api.Instance{}, fmt.Errorf("%s is %s, and has no instance to read; see dea app %[1]s", app.Name, app.State)
	}
	if c.process == "" {
		c.process = all[0].Process
		if slices.ContainsFunc(all, func(in api.Instance) bool { return in.Process == api.ProcessWeb }) {
			c.process = api.ProcessWeb
		}
	}
	wanted := fmt.Sprintf("%s.%d", c.process, c.index)
	matches := func(in api.Instance) bool { return in.Process == c.process && in.Index == c.index }
	if c.id != "" {
		wanted, matches = c.id, func(in api.Instance) bool { return strings.HasPrefix(in.ID, c.id) }
	}
	all = slices.DeleteFunc(all, func(in api.Instance) bool { return !matches(in) })
	switch {
	case len(all) == 0:
		return api.Instance{}, fmt.Errorf("%s has no instance %s; dea app %[1]s lists them", app.Name, wanted)
	case len(all) > 1 && c.id != "":
		return api.Instance{}, fmt.Errorf("%d instances begin with %s; give more of the id", len(all), c.id)
	}
	serving := slices.IndexFunc(all, func(in api.Instance) bool { return in.State == string(protocol.Running) })
	return all[max(serving, 0)], nil
}
