package client

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"dea/cmd/dea/client/console"
	"dea/internal/api"
	"dea/internal/attach"
	"dea/internal/cli"
	"dea/internal/protocol"
)

const commandHelp = `

The command has the app's variables and profile scripts, and starts in its folder. No shell reads its words: for pipes
or $VARIABLES, run bash -c '...'. With no command, it is bash. dea exits with the command's status, and if dea is
ended, so is all that the command started.`

func runCommand() *cobra.Command {
	var memoryMB, diskMB *int
	cmd := attaching(&cobra.Command{
		Use:   "run APP [-- COMMAND...]",
		Short: "Run a command in a new container of an app",
		Long:  "Run a command in a new container that has the app's release, and then remove it." + commandHelp,
		Example: `  dea run shop -- python manage.py createsuperuser
  dea run shop -m 2G -- bash -c 'psql "$DATABASE_URL"' < dump.sql
  dea run shop`,
	}, func(ctx context.Context, s *session, app string, command protocol.Command) (attach.Socket, error) {
		return s.Run(ctx, app, memoryMB, diskMB, command)
	})
	cmd.Flags().VarP(sizeFlag(&memoryMB), "memory", "m", "its memory, such as 2G (default: the web process's)")
	cmd.Flags().VarP(sizeFlag(&diskMB), "disk", "k", "its disk (default: the web process's)")
	return cmd
}

func execCommand() *cobra.Command {
	var which instanceChoice
	cmd := attaching(&cobra.Command{
		Use:   "exec APP [-- COMMAND...]",
		Short: "Run a command inside a live instance",
		Long:  "Run a command inside a live instance, beside the app and within its limits." + commandHelp,
		Example: `  dea exec shop
  dea exec shop --process worker -i 1 -- ps aux
  dea exec shop -- tar c uploads > uploads.tar`,
	}, func(ctx context.Context, s *session, app string, command protocol.Command) (attach.Socket, error) {
		in, err := s.pickInstance(ctx, app, which)
		if err != nil {
			return attach.Socket{}, err
		}
		return s.Exec(ctx, app, in.ID, command)
	})
	which.addTo(cmd)
	return cmd
}

func (which *instanceChoice) addTo(cmd *cobra.Command) {
	cmd.Flags().IntVarP(&which.index, "index", "i", 0, "the instance's `INDEX`")
	cmd.Flags().StringVar(&which.process, "process", "", "the instance's process `TYPE`")
	cmd.Flags().StringVar(&which.id, "instance", "", "the `ID` of an instance, as dea app shows it")
	cmd.MarkFlagsMutuallyExclusive("instance", "index")
	cmd.MarkFlagsMutuallyExclusive("instance", "process")
}

func (s *session) pickInstance(ctx context.Context, name string, which instanceChoice) (api.Instance, error) {
	app, err := s.appFor(ctx, name, which)
	if err != nil {
		return api.Instance{}, err
	}
	if app.Crashes = nil; len(app.Instances) == 0 {
		return api.Instance{}, fmt.Errorf("%s is %s, and has no instance; dea run %[1]s gives a command a container of its own", name, app.State)
	}
	return which.pick(app)
}

// attaching completes a command that runs another on the platform.
func attaching(cmd *cobra.Command, start func(context.Context, *session, string, protocol.Command) (attach.Socket, error)) *cobra.Command {
	noTerminal := cmd.Flags().BoolP("no-terminal", "T", false, "give the command pipes, even on a terminal")
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w. A command and its own flags go after --, and it gets a terminal unasked: %s", err, cmd.UseLine())
	})
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			args = args[:dash]
		}
		if len(args) > 1 {
			return fmt.Errorf("put -- before the command: %s", cmd.UseLine())
		}
		return takes("APP")(cmd, args)
	}
	cmd.RunE = connected(func(ctx context.Context, s *session, args []string) error {
		command := protocol.Command{Args: args[1:]}
		if len(command.Args) == 0 {
			command.Args = []string{"bash"}
		}
		if !*noTerminal {
			command.Terminal = console.Terminal()
		}
		socket, err := start(ctx, s, args[0], command)
		if err != nil {
			return err
		}
		defer socket.CloseNow() //nolint:errcheck // the outcome is known
		outcome, err := console.Join(ctx, socket, command.Terminal)
		if err != nil {
			return err
		}
		return s.conclude(outcome, command)
	})
	return cmd
}

func (s *session) conclude(outcome attach.Outcome, command protocol.Command) error {
	const notFound = 127
	switch {
	case outcome.Status < 0:
		return errors.New(outcome.Error)
	case outcome.Status == 0:
		return nil
	case outcome.Error != "":
		s.progress.sayf("dea: %s", outcome.Error)
	case outcome.Status == notFound && strings.ContainsAny(command.Args[0], " ="):
		s.progress.sayf("dea: no shell reads the command; give each word by itself, or run bash -c '...'")
	}
	return cli.ExitStatus(outcome.Status)
}

func signalCommand() *cobra.Command {
	var which instanceChoice
	cmd := &cobra.Command{
		Use:   "signal APP SIGNAL",
		Short: "Send a signal to an app's instances",
		Long:  "Send a signal to the main process of every instance, or of those that the flags choose. One that exits is a crash, and is replaced.",
		Example: `  dea signal shop HUP
  dea signal shop USR1 --process worker
  dea signal shop QUIT -i 2`,
		Args: takes("APP", "SIGNAL"),
	}
	cmd.RunE = connected(func(ctx context.Context, s *session, args []string) error {
		request := api.Signal{Signal: protocol.Signal(args[1]), Process: which.process}
		if _, err := request.Signal.Number(); err != nil {
			return cli.Usagef("%w", err)
		}
		if cmd.Flags().Changed("index") || which.id != "" {
			in, err := s.pickInstance(ctx, args[0], which)
			if err != nil {
				return err
			}
			request.Instance = in.ID
		}
		reached, err := s.Signal(ctx, args[0], request)
		if err == nil {
			s.progress.sayf("Sent %s to %s", args[1], count(len(reached), "instance"))
		}
		return err
	})
	which.addTo(cmd)
	return cmd
}
