package stager

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"dea/internal/appenv"
	"dea/internal/container"
)

// Beneath tmpDir.
const (
	operatorCertificates = "operator-certificates.pem"
	allCertificates      = "certificates.pem"
)

// bundleVariables each name the one file of certificates that a tool trusts.
var bundleVariables = []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "REQUESTS_CA_BUNDLE", "BUNDLE_SSL_CA_CERT"}

// trustCertificates joins the operator's certificates and the stack's. The container does it, since the stack's file
// may be a link that means something only there.
func (t *task) trustCertificates(ctx context.Context) error {
	if len(t.cfg.Certificates) == 0 {
		return nil
	}
	if err := t.tmp.write(operatorCertificates, append(bytes.Clone(t.cfg.Certificates), '\n'), 0o644); err != nil {
		return err
	}
	const join = `cat "$1" >"$2" && { cat /etc/ssl/certs/ca-certificates.crt || cat /etc/pki/tls/certs/ca-bundle.crt || true; } >>"$2" 2>/dev/null`
	return t.run(ctx, container.Process{Args: bash(join, inTmp(operatorCertificates), inTmp(allCertificates)), Env: t.stack.Env, Dir: tmpDir})
}

// platformEnv is what the stack and the stager set.
func (t *task) platformEnv() []string {
	env := append(slices.Clone(t.stack.Env), "STACK="+t.stack.HerokuStack, "CF_STACK="+t.stack.CFStack)
	if len(t.cfg.Certificates) > 0 {
		env = append(env, "DEA_CA_CERTS="+inTmp(operatorCertificates), "NODE_EXTRA_CA_CERTS="+inTmp(operatorCertificates))
		for _, name := range bundleVariables {
			env = append(env, name+"="+inTmp(allCertificates))
		}
	}
	return env
}

// fixedEnv beats all else. An app's values for these are meant for its run, and would break its build.
func (t *task) fixedEnv() []string {
	return []string{
		"PATH=" + appenv.LookUp(t.stack.Env, "PATH"),
		"HOME=" + homeDir, "TMPDIR=" + tmpDir, "USER=vcap", "DEPS_DIR=" + depsDir, "DEA_STACK=" + t.stack.Name,
	}
}

// settings are the variables of the operator and of the app.
func (t *task) settings() []string {
	return slices.Concat(t.cfg.Env, appenv.Services(t.request.Properties.Services), t.request.Properties.Env)
}

// fetchEnv has nothing of the app's.
func (t *task) fetchEnv() []string {
	return appenv.Merge(t.platformEnv(), t.cfg.Env, t.fixedEnv())
}

func (t *task) buildEnv() []string {
	application := "{}"
	if start := t.request.Start; start != nil && start.VCAPApplication != nil {
		application = appenv.JSON(start.VCAPApplication)
	}
	facts := []string{
		"VCAP_APPLICATION=" + application,
		fmt.Sprintf("MEMORY_LIMIT=%dm", cmp.Or(appLimits(t.request).MemoryMB, 512)),
		fmt.Sprintf("STAGING_TIMEOUT=%.1f", t.cfg.Timeout.Seconds()),
	}
	return appenv.Merge(t.platformEnv(), facts, t.settings(), t.fixedEnv())
}

// writeEnvDir gives Heroku's buildpacks a file for each variable.
func (t *task) writeEnvDir() error {
	if !slices.ContainsFunc(t.buildpacks, func(b *buildpack) bool { return b.builtin == nil }) {
		return nil
	}
	for _, pair := range t.settings() {
		name, value, _ := strings.Cut(pair, "=")
		if name == "." || name == ".." || strings.Contains(name, "/") || len(name) > 255 {
			continue // no file can have this name, and the variable is in the environment too
		}
		if err := t.tmp.write(path.Join(envDir, name), []byte(value), 0o600); err != nil {
			return err
		}
	}
	return nil
}
