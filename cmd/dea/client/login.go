package client

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"dea/cmd/dea/client/textfile"
	"dea/internal/api"
	"dea/internal/cli"
)

func loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "login URL",
		Short: "Use a platform on another machine",
		Long: "Use a platform on another machine. The token is asked for, or read from standard input, and saved once the\n" +
			"platform has accepted it. An operator makes one with dea token create.",
		Example: `  dea login api.apps.example.com
  dea login https://api.apps.internal --ca ca.pem < token.txt`,
		GroupID: cli.GroupApps,
		Args:    takes("URL"),
	}
	caFile := cmd.Flags().String("ca", "", "also trust the certificates in this PEM `file`")
	allowHTTP := cmd.Flags().Bool("allow-http", false, "send the token unencrypted to another machine, as inside a VPN")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var config api.Config
		if config.API, err = loginAddress(args[0], *allowHTTP); err != nil {
			return err
		}
		if *caFile != "" {
			if config.CA, err = textfile.ReadFile(*caFile); err != nil {
				return err
			}
			if !x509.NewCertPool().AppendCertsFromPEM([]byte(config.CA)) {
				return fmt.Errorf("%s holds no PEM certificate, which begins with -----BEGIN CERTIFICATE-----", *caFile)
			}
		}
		if config.Token, err = askForToken(cmd); err == nil {
			err = login(cmd, config)
		}
		if err != nil {
			return shownError{err}
		}
		return nil
	}
	return cmd
}

// loginAddress takes a bare host for HTTPS. It also takes the address of a page of the dashboard.
func loginAddress(typed string, allowHTTP bool) (string, error) {
	if !strings.Contains(typed, "://") {
		typed = "https://" + typed
	}
	address, err := url.Parse(typed)
	if err != nil || address.Hostname() == "" || address.User != nil || address.Scheme != "http" && address.Scheme != "https" {
		return "", cli.Usagef("the address must be like https://api.apps.example.com, with no user or password")
	}
	host := strings.ToLower(address.Hostname())
	ip, _ := netip.ParseAddr(host) // a name gives the zero address
	if local := ip.IsLoopback() || strings.HasSuffix("."+host, ".localhost"); address.Scheme == "http" && !local && !allowHTTP {
		return "", fmt.Errorf("anyone on the way to %s could read the token, since http is not encrypted; use https or an SSH tunnel, or --allow-http on a network that you trust", host)
	}
	return address.Scheme + "://" + address.Host + strings.TrimRight(address.EscapedPath(), "/"), nil
}

func askForToken(cmd *cobra.Command) (token string, err error) {
	if isTerminal(cmd.InOrStdin()) {
		cmd.PrintErr("Token: ")
		token, err = readUnseen(cmd)
		cmd.PrintErrln()
	} else {
		token, err = textfile.Read(cmd.InOrStdin())
	}
	if token = strings.TrimSpace(token); err == nil && (token == "" || strings.ContainsFunc(token, unicode.IsControl)) {
		err = errors.New("give the token alone, on one line; an operator makes one with dea token create")
	}
	return token, err
}

// readUnseen turns the terminal's echo back on also after Ctrl-C.
func readUnseen(cmd *cobra.Command) (string, error) {
	terminal := int(os.Stdin.Fd())
	before, err := term.GetState(terminal)
	if err != nil {
		return "", err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt)
	defer stop()
	var typed []byte
	done := make(chan error, 1)
	go func() {
		var err error
		typed, err = term.ReadPassword(terminal)
		done <- err
	}()
	select {
	case err := <-done:
		return string(typed), err
	case <-ctx.Done():
		return "", cmp.Or(term.Restore(terminal, before), errors.New("interrupted"))
	}
}

func login(cmd *cobra.Command, config api.Config) error {
	client, err := api.NewClient(config)
	if err != nil {
		return err
	}
	token, err := client.Caller(cmd.Context())
	if unknown, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Errorf("%s is not trusted (%w); if it has a private CA, give that certificate with --ca FILE", config.API, unknown)
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusUnauthorized {
		return fmt.Errorf("%s does not accept this token; check that it is whole, and not revoked", config.API)
	}
	if err != nil {
		return err
	}
	if token.Name == "" {
		return fmt.Errorf("%s does not answer as dea's API does; check the address", config.API)
	}
	path, err := configPath()
	if err != nil {
		return err
	}
	out := newProgress(cmd.ErrOrStderr())
	if err := saveConfig(path, config, out); err != nil {
		return fmt.Errorf("save the token: %w", err)
	}
	out.sayf("Logged in to %s as %s, for %s", config.API, token.Name, reach(token))
	return nil
}

// saveConfig sets another platform's file aside, since its token may be kept nowhere else.
func saveConfig(path string, config api.Config, out *progress) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".client-") // with mode 0600
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := cmp.Or(json.NewEncoder(file).Encode(config), file.Sync(), file.Close()); err != nil {
		return err
	}
	if old, err := readConfig(path); !errors.Is(err, fs.ErrNotExist) && old.API != config.API {
		if err := os.Rename(path, path+".old"); err != nil {
			return err
		}
		out.sayf("The earlier login is now in %s.old", path)
	}
	return os.Rename(file.Name(), path)
}

func logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "logout",
		Short:   "Forget the platform and the token",
		Example: "  dea logout",
		GroupID: cli.GroupApps,
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			path, err := configPath()
			if err != nil {
				return err
			}
			switch err := os.Remove(path); {
			case errors.Is(err, fs.ErrNotExist):
				cmd.PrintErrln("You were not logged in")
			case err != nil:
				return err
			default:
				cmd.PrintErrf("Removed %s. The token itself works until an operator runs dea token revoke\n", path)
			}
			return nil
		},
	}
}
