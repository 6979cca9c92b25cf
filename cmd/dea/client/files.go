package client

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"dea/cmd/dea/client/signed"
	"dea/internal/api"
	"dea/internal/plain"
	"dea/internal/protocol"
)

func filesCommand() *cobra.Command {
	var which instanceChoice
	var printURL bool
	cmd := &cobra.Command{
		Use:   "files APP [PATH]",
		Short: "List a folder of an instance, or print a file",
		Long: `List a folder of an instance, or print a file. PATH is from /home/vcap, and the app is in app.
A file that is sent to a pipe or another file keeps every byte.`,
		Example: `  dea files shop app
  dea files shop logs/stderr.log -i 1
  dea files shop app/heap.dump --instance 3fa9c1d2 > heap.dump
  curl "$(dea files shop logs/stdout.log --url)&tail"`,
		Args: takes("APP", "[PATH]"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			app, err := s.App(ctx, args[0])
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
			if !printURL {
				return s.printFile(ctx, file)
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
	cmd.MarkFlagsMutuallyExclusive("instance", "index")
	cmd.MarkFlagsMutuallyExclusive("instance", "process")
	return cmd
}

// fromHome also takes a path as the app's own messages spell it.
func fromHome(path string) string {
	if inside, ok := strings.CutPrefix(path+"/", "/home/vcap/"); ok {
		path = inside
	}
	return strings.Trim(path, "/")
}

func (s *session) printFile(ctx context.Context, file *signed.File) error {
	response, err := file.Get(ctx, nil, nil)
	if signed.Status(err) == http.StatusNotFound {
		return fmt.Errorf("read %s: %w; paths are from /home/vcap, so try dea files %s app", file.Path, err, file.App)
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", file.Path, err)
	}
	defer response.Body.Close()
	to := s.out
	if isTerminal(s.out) {
		lines := &plain.Lines{Emit: func(lines []string) { fmt.Fprintln(s.out, strings.Join(lines, "\n")) }}
		defer lines.Flush()
		to = lines
	}
	if _, err := io.Copy(to, response.Body); err != nil {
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
