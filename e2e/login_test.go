package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dea/internal/testbed"
)

func TestLogin(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		dir := t.TempDir()
		cert, key, config := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), filepath.Join(dir, "new", "client.json")
		testbed.WriteCertificate(t, cert, key, "api.localhost")
		p := testbed.StartPlatform(t, "pool_size: 0", "--https", "127.0.0.1:8443", "--tls-cert", cert, "--tls-key", key)
		token := p.Dea("token", "create", "dev", "--app", "shop")
		expect := func(status int, want, input string, args ...string) {
			t.Helper()
			cmd := p.Command(args...)
			cmd.Env, cmd.Stdin = append(cmd.Env, "DEA_CONFIG="+config), strings.NewReader(input)
			got := testbed.Finish(t, cmd)
			if said := got.Stdout + got.Stderr; got.Status != status || !strings.Contains(said, want) || strings.Contains(said, strings.TrimSpace(token)) {
				t.Fatalf("dea %v: got %+v, want status %d and %q", args, got, status, want)
			}
		}

		expect(1, "--ca FILE", token, "login", "api.localhost:8443")
		expect(1, "no PEM certificate", token, "login", "api.localhost:8443", "--ca", key)
		expect(1, "does not accept this token", "wrong", "login", "api.localhost:8443", "--ca", cert)
		expect(1, "the token alone", "", "login", "http://127.0.0.1:8070")
		expect(1, "not encrypted", token, "login", "http://platform.invalid:8070")
		expect(1, "dea login", "", "apps")

		// As Notepad saves it, and with the address as a browser shows it.
		expect(0, "as dev, for shop", "\ufeff"+strings.TrimSpace(token)+"\r\n", "login", "https://api.localhost:8443/#/apps", "--ca", cert)
		if info, err := os.Stat(config); err != nil || info.Mode().Perm() != 0o600 {
			t.Fatalf("the saved login: %v, %v", info, err)
		}
		expect(1, "does not accept this token", "wrong", "login", "http://127.0.0.1:8070")
		expect(0, "https://api.localhost:8443/#ticket=", "", "dashboard")
		expect(1, "only an operator's", "", "token", "create", "more")
		expect(0, "client.json.old", token, "login", "http://127.0.0.1:8070")

		if got := p.Try("token", "create", "all", "--app", ""); got.Status == 0 {
			t.Errorf("an empty --app made a token: %+v", got)
		}
		if got := p.Try("token", "revoke", strings.TrimSpace(token)); got.Status != 1 || strings.Contains(got.Stderr, strings.TrimSpace(token)) {
			t.Errorf("revoking by the secret: %+v", got)
		}
		if list := p.Dea("token", "list"); !strings.Contains(list, "dev") || strings.Contains(list+p.Log(), strings.TrimSpace(token)) {
			t.Errorf("the token is not listed, or its secret is shown: %s", list)
		}
		p.Dea("token", "revoke", "dev")
		expect(1, "revoked", "", "apps")
		expect(0, "Removed", "", "logout")
		expect(0, "not logged in", "", "logout")
	})
}
