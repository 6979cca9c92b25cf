package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"dea/cmd/dea/client/signed"
	"dea/internal/api"
	"dea/internal/cli"
	"dea/internal/plain"
	"dea/internal/wait"
)

func logsCommand() *cobra.Command {
	var query api.LogQuery
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "logs APP",
		Short: "Show what an app's instances and builds have printed",
		Long: `Show the last lines of all of an app's instances and builds, in order of time, also of those that have ended.
Each line begins with its time, process, index, instance and stream.`,
		Example: `  dea logs shop
  dea logs shop -f            # and go on, across restarts and rollouts
  dea logs shop --process worker --since 1h
  dea logs shop -n 5000 --json | jq -r 'select(.stream == "stderr").text'`,
		Args: takes("APP"),
	}
	cmd.RunE = connected(func(ctx context.Context, s *session, args []string) error {
		if query.Lines < 0 || query.Lines > api.MaxLogLines {
			return cli.Usagef("-n must be from 0 to %d; dea files prints a whole log", api.MaxLogLines)
		}
		if query.Since > 0 && !cmd.Flags().Changed("lines") {
			query.Lines = api.MaxLogLines
		}
		out := &logPrinter{Writer: bufio.NewWriterSize(s.out, 64<<10), asJSON: asJSON, colour: coloured(s.out)}
		if !query.Follow {
			return s.recentLogs(ctx, args[0], query, out)
		}
		ctx, stop := untilInterrupted(ctx)
		defer stop()
		return s.followLogs(ctx, args[0], query, out)
	})
	flags := cmd.Flags()
	flags.BoolVarP(&query.Follow, "follow", "f", false, "go on printing until interrupted")
	flags.IntVarP(&query.Lines, "lines", "n", api.DefaultLogLines, "show the last `N` lines")
	flags.Func("since", "show the lines of the last `DURATION`, such as 10m or 2d", func(text string) (err error) {
		query.Since, err = parseSince(text)
		return err
	})
	flags.StringVar(&query.Process, "process", "", "show only this process `TYPE`, or staging")
	flags.BoolVar(&asJSON, "json", false, "print a JSON object for each line")
	return cmd
}

func parseSince(text string) (time.Duration, error) {
	since, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		since = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || since < 0 {
		return 0, errors.New("it must be a time back from now, such as 30s, 10m, 2h or 7d")
	}
	return since, nil
}

func untilInterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends a write that is blocked
	return ctx, stop
}

// recentLogs takes the whole answer first, so that a pager may keep it waiting for as long as it likes.
func (s *session) recentLogs(ctx context.Context, app string, query api.LogQuery, out *logPrinter) error {
	var lines []api.LogLine
	err := s.Logs(ctx, app, query, nil, func(line api.LogLine) { lines = append(lines, line) }, func() {})
	for _, line := range lines {
		out.print(line)
	}
	if err == nil && len(lines) == 0 && query.Lines > 0 {
		s.progress.sayf("%s has no such lines", app)
	}
	return cmp.Or(out.Flush(), err)
}

// followLogs outlasts the controller, and then goes on from the last line of each stream.
func (s *session) followLogs(ctx context.Context, app string, query api.LogQuery, out *logPrinter) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	last := map[[2]string]api.LogLine{}
	for {
		connected := false
		err := s.Logs(ctx, app, query, func(resume string) { query.Resume, connected = resume, true }, func(line api.LogLine) {
			if out.print(line); line.Stream != api.StreamPlatform {
				line.Text = ""
				last[[2]string{line.Instance, line.Stream}] = line
			}
		}, func() {
			if out.Flush() != nil {
				stop()
			}
		})
		flushErr := out.Flush()
		switch status := signed.Status(err); {
		case flushErr != nil || ctx.Err() != nil:
			return flushErr
		case query.Resume == "" || status/100 == http.StatusBadRequest/100:
			return err
		case connected:
			s.progress.sayf("Lost the controller; the logs will go on from here when it is back")
		}
		query.Resume, query.After = resumePoint(query.Resume, last)
		wait.Sleep(ctx, 250*time.Millisecond)
	}
}

// resumePoint names the streams that wrote last, as many as a request has room for. The others go on from the time
// at which the last of them wrote.
func resumePoint(resume string, last map[[2]string]api.LogLine) (string, []api.LogLine) {
	const room = 5000
	after := slices.SortedFunc(maps.Values(last), func(a, b api.LogLine) int { return b.Time.Compare(a.Time) })
	if len(after) > room {
		return strconv.FormatInt(after[room].Time.UnixNano(), 10), after[:room]
	}
	return resume, after
}

// logPrinter's Flush reports a write that failed.
type logPrinter struct {
	*bufio.Writer
	asJSON, colour bool
}

func (p *logPrinter) print(line api.LogLine) {
	if p.asJSON {
		encoder := json.NewEncoder(p)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(line)
		return
	}
	name := line.Process
	if name != api.ProcessStaging {
		name += "." + strconv.Itoa(line.Index)
	}
	source := plain.Line(fmt.Sprintf("%-8s %.8s %-6s |", name, line.Instance, line.Stream))
	if p.colour {
		const green, others = 32, 5 // to cyan, leaving out red
		source = fmt.Sprintf("\x1b[%dm%s\x1b[0m", green+crc32.ChecksumIEEE([]byte(name))%others, source)
	}
	fmt.Fprintln(p, line.Time.Local().Format("2006-01-02T15:04:05.000Z07:00"), source, plain.Line(line.Text))
}
