package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"dea/cmd/dea/client/textfile"
	"dea/internal/api"
	"dea/internal/appenv"
	"dea/internal/cli"
)

func serviceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "service",
		Short:   "Give apps the credentials of a database or another server, and a way to it",
		Example: "  dea service create shop-db --file database-url.txt\n  dea service bind shop shop-db\n  dea service list",
		GroupID: cli.GroupOperator,
	}
	cmd.AddCommand(
		serviceSaving(&cobra.Command{
			Use:   "create SERVICE [URL]",
			Short: "Store a service's credentials",
			Long: `Store a service's credentials: a URL, or a JSON object with any keys. They are read from --file or standard input,
and asked for on a terminal. As an argument, other users of this machine can see them.
A server on the platform's own machine is localhost.`,
			Example: `  dea service create shop-db      # asks for a URL such as postgres://shop:PASSWORD@localhost/shop
  dea service create cache redis://localhost --variable REDIS_URL
  dea service create mail --file credentials.json --tag smtp`,
		}, (*session).createService),
		serviceSaving(&cobra.Command{
			Use:     "update SERVICE [URL]",
			Short:   "Replace a service's credentials, and roll them out to its apps",
			Example: "  dea service update shop-db --file database-url.txt\n  dea service update cache --variable CACHE_URL",
		}, (*session).updateService),
		bindingCommand("bind", "Give an app a service, and roll out the release that has it", (*api.Client).Bind),
		bindingCommand("unbind", "Take a service from an app, and roll out the release that lacks it", (*api.Client).Unbind),
		&cobra.Command{
			Use:     "delete SERVICE",
			Short:   "Forget the credentials of a service that no app is bound to",
			Example: "  dea service delete shop-db",
			Args:    takes("SERVICE"),
			RunE: connected(func(ctx context.Context, s *session, args []string) error {
				err := s.DeleteService(ctx, args[0])
				if err == nil {
					s.progress.sayf("Deleted %s", args[0])
				}
				return err
			}),
		},
		reporting(&cobra.Command{
			Use:     "list",
			Short:   "List the services, with their addresses and apps",
			Example: "  dea service list\n  dea service list --json",
			Args:    takes(),
		}, func(ctx context.Context, s *session, _ []string) ([]api.Service, error) {
			return s.Services(ctx)
		}, func(p *page, services []api.Service) {
			p.row("SERVICE", "ADDRESSES", "VARIABLE", "TAGS", "APPS")
			for _, service := range services {
				p.row(service.Name, strings.Join(service.Addresses, " "), service.Variable, strings.Join(service.Tags, ","), strings.Join(service.Apps, " "))
			}
		}),
	)
	return cmd
}

func bindingCommand(verb, short string, change func(*api.Client, context.Context, string, string, api.Watcher) (api.App, error)) *cobra.Command {
	return &cobra.Command{
		Use:     verb + " APP SERVICE",
		Short:   short,
		Example: "  dea service " + verb + " shop shop-db",
		Args:    takes("APP", "SERVICE"),
		RunE: connected(func(ctx context.Context, s *session, args []string) error {
			app, err := change(s.Client, ctx, args[0], args[1], s.progress.watch)
			if failure, ok := errors.AsType[*api.Error](err); ok && verb == "bind" && strings.HasPrefix(failure.Message, "there is no app") {
				err = fmt.Errorf("%w. For a first push, list %s under services in manifest.yml, or push with --no-start", err, args[1])
			}
			return s.changed(app, err)
		}),
	}
}

// serviceSaving completes a command that takes a service's settings.
func serviceSaving(cmd *cobra.Command, save func(*session, context.Context, string, api.ServiceSettings) error) *cobra.Command {
	flags := cmd.Flags()
	file := flags.StringP("file", "f", "", "read the URL or the JSON from this `FILE`; - is standard input")
	tags := flags.StringSliceP("tag", "t", nil, "a `TAG` by which libraries find it in VCAP_SERVICES")
	variable := flags.String("variable", "", "also give apps the URL as `NAME`; a database's is in DATABASE_URL anyway")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && strings.ContainsAny(args[0], ":{") || len(args) > 1 && *file != "" {
			return fmt.Errorf("give the service's name, and then its credentials once: %s", cmd.UseLine())
		}
		return takes("SERVICE", "[URL]")(cmd, args)
	}
	cmd.RunE = connected(func(ctx context.Context, s *session, args []string) (err error) {
		settings := api.ServiceSettings{Tags: *tags}
		if flags.Changed("variable") {
			settings.Variable = variable
		}
		keepsCredentials := cmd.Name() == "update" && len(args) == 1 && *file == "" && (settings.Tags != nil || settings.Variable != nil)
		if !keepsCredentials {
			if settings.Credentials, err = s.readCredentials(args[1:], *file); err != nil {
				return err
			}
		}
		return save(s, ctx, args[0], settings)
	})
	return cmd
}

// readCredentials never repeats what it read.
func (s *session) readCredentials(given []string, file string) (_ json.RawMessage, err error) {
	var text string
	switch {
	case len(given) > 0:
		text = given[0]
		if u, err := url.Parse(text); err == nil && u.Redacted() != u.String() {
			s.progress.warn("a password in an argument shows in the process list and the shell's history; leave the URL out, and dea asks for it")
		}
	case file != "" && file != "-":
		text, err = textfile.ReadFile(file)
	case isTerminal(s.in):
		fmt.Fprint(s.progress.to, "URL (not shown): ")
		var typed []byte
		typed, err = term.ReadPassword(int(os.Stdin.Fd()))
		fmt.Fprintln(s.progress.to)
		text = string(typed)
	default:
		text, err = textfile.Read(s.in)
	}
	switch text = strings.TrimSpace(text); {
	case err != nil:
		return nil, err
	case textfile.Garbled(text):
		return nil, errors.New("the credentials are not UTF-8 text; save them as that, or percent-encode the password")
	case text == "":
		return nil, cli.Usagef("the credentials are empty; give a URL or a JSON object in --file or on standard input")
	case !strings.HasPrefix(text, "{"):
		return json.RawMessage(appenv.JSON(map[string]string{"uri": text})), nil
	}
	if broken, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		return nil, fmt.Errorf("the credentials are not valid JSON; look at line %d", 1+strings.Count(text[:broken.Offset], "\n"))
	}
	return json.RawMessage(text), nil
}

func (s *session) createService(ctx context.Context, name string, settings api.ServiceSettings) error {
	service, err := s.CreateService(ctx, name, settings)
	if err == nil {
		s.progress.warn(service.Warnings...)
		s.progress.sayf("Created %s. To use it, list it under services in manifest.yml, or run: dea service bind APP %[1]s", name)
	}
	return err
}

// updateService goes on past an app that fails, since the old password may no longer work for the others.
func (s *session) updateService(ctx context.Context, name string, settings api.ServiceSettings) error {
	service, err := s.UpdateService(ctx, name, settings)
	if err != nil {
		return err
	}
	s.progress.warn(service.Warnings...)
	s.progress.sayf("Updated %s", name)
	var failed []string
	for _, app := range service.Apps {
		if err := s.changed(s.Bind(ctx, app, name, s.progress.watch)); err != nil {
			s.progress.settle()
			fmt.Fprintln(s.progress.to, shownError{err})
			failed = append(failed, app)
		}
	}
	if len(failed) > 0 {
		return fmt.Errorf("the instances of %s still have the old credentials, and any that is replaced gets the new; update %s again, or retry with dea service bind %s %[2]s",
			strings.Join(failed, ", "), name, failed[0])
	}
	return nil
}
