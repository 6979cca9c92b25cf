package stager

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"dea/internal/archive"
	"dea/internal/container"
	"dea/internal/form"
	"dea/internal/protocol"
	"dea/internal/transfer"
)

// fetch puts a buildpack in the container, and notes its revision.
func (t *task) fetch(ctx context.Context, b *buildpack) error {
	if b.builtin != nil {
		return t.install(b)
	}
	if err := t.tmp.makeDirs(b.dir); err != nil {
		return err
	}
	var err error
	switch {
	case b.git != nil:
		err = t.clone(ctx, b)
	case b.archive != nil:
		err = t.fetchArchive(ctx, b)
	default:
		// The host downloads this one, because its URL is a secret that the container must not see.
		err = transfer.Client{}.Download(ctx, b.admin.URL, archive.MaxPacked, func(body io.Reader) error { return t.unpackBuildpack(ctx, b, body) })
	}
	if err == nil {
		err = t.findScripts(b)
	}
	if err != nil {
		return fail(protocol.StagingBuildpackUnusable, "%s: %w", b.name, err)
	}
	return nil
}

func (t *task) install(b *buildpack) error {
	b.revision = b.builtin.Revision()
	for name, content := range b.builtin.Files() {
		if err := errors.Join(t.tmp.makeDirs(b.dir, path.Join(b.dir, "bin")), t.tmp.write(path.Join(b.dir, name), content, 0o755)); err != nil {
			return err
		}
	}
	return nil
}

var commitHash = form.Of(`^[0-9a-f]{40,64}$`)

// credentialHelper keeps a password out of git's arguments, its messages and the clone's settings.
const credentialHelper = `!f() { printf 'username=%s\npassword=%s\n' "$DEA_GIT_USER" "$DEA_GIT_PASSWORD"; }; f`

func (t *task) clone(ctx context.Context, b *buildpack) error {
	t.log.step("Cloning %s", b.name)
	address, env := *b.git, t.fetchEnv()
	if user := address.User; user != nil {
		password, _ := user.Password()
		address.User = nil
		env = append(env, "DEA_GIT_USER="+user.Username(), "DEA_GIT_PASSWORD="+password, "GIT_CONFIG_COUNT=1",
			"GIT_CONFIG_KEY_0=credential."+address.Scheme+"://"+address.Host+".helper", "GIT_CONFIG_VALUE_0="+credentialHelper)
	}
	var said cappedBuffer
	err := t.runTool(ctx, "git", container.Process{Args: bash(gitScript, address.String(), b.ref), Env: env, Dir: inTmp(b.dir), Stdout: &said})
	if b.revision = strings.TrimSpace(string(said.data)); err == nil && !commitHash.MatchString(b.revision) {
		return errors.New("git named no commit")
	}
	return err
}

// fetchArchive downloads in the container, under its egress rules. The URL goes to curl on standard input.
func (t *task) fetchArchive(ctx context.Context, b *buildpack) error {
	t.log.step("Downloading %s", b.name)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	body, curlOutput := io.Pipe()
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		curlOutput.CloseWithError(t.runTool(ctx, "curl", container.Process{
			Args:   bash(`curl -q --config - --fail --silent --show-error --location --globoff --proto =http,https --connect-timeout 30`),
			Env:    t.fetchEnv(),
			Dir:    tmpDir,
			Stdin:  strings.NewReader(`url = "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(b.archive.String()) + `"`),
			Stdout: curlOutput,
		}))
	}()
	err := t.unpackBuildpack(ctx, b, body)
	body.Close()
	cancel()
	<-finished
	return err
}

// runTool runs a script that needs a program which the stack may lack.
func (t *task) runTool(ctx context.Context, tool string, process container.Process) error {
	err := t.run(ctx, process)
	if status, ok := errors.AsType[exitStatus](err); !ok {
		return err
	} else if status == statusNotFound {
		return fmt.Errorf("the stack %s has no %s: an operator can install it, or you can push the buildpack as a local folder with -b", t.stack.Name, tool)
	}
	return fmt.Errorf("%s failed, and the log says why", tool)
}

func (t *task) unpackBuildpack(ctx context.Context, b *buildpack, body io.Reader) error {
	digest := sha256.New()
	_, err := t.unpack(ctx, io.TeeReader(body, digest), t.tmp, b.dir)
	b.revision = fmt.Sprintf("sha256:%x", digest.Sum(nil))
	return err
}

// unpack writes an archive into the container: a tar as it arrives, and a zip, whose index is at its end, once it is
// all here.
func (t *task) unpack(ctx context.Context, body io.Reader, into workspace, dir string) (archive.Totals, error) {
	buffered := bufio.NewReader(body)
	body = buffered
	if start, err := buffered.Peek(4); err != nil && !errors.Is(err, io.EOF) {
		return archive.Totals{}, err
	} else if slices.Contains([]string{"PK\x03\x04", "PK\x05\x06"}, string(start)) {
		file, err := t.spool(buffered)
		if err != nil {
			return archive.Totals{}, inQuota(err)
		}
		defer file.Close()
		body = file
	}
	root, err := into.open(dir)
	if err != nil {
		return archive.Totals{}, err
	}
	defer root.Close()
	totals, err := archive.Unpack(ctx, body, root, archive.Options{Owner: into.owner})
	return totals, inQuota(err)
}

// spool keeps an archive on the container's disk, where it counts against the staging's quota.
func (t *task) spool(body io.Reader) (*os.File, error) {
	file, err := t.tmp.unnamedFile()
	if err != nil {
		return nil, err
	}
	// One byte more than the limit is enough for Unpack to refuse it.
	if _, err = io.Copy(file, io.LimitReader(body, archive.MaxPacked+1)); err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// findScripts looks inside the one folder that an archive may wrap a buildpack in, and restores the modes that a zip
// or Windows loses.
func (t *task) findScripts(b *buildpack) error {
	names, err := t.tmp.list(b.dir)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == "__MACOSX" || strings.HasPrefix(name, ".") })
	if len(names) == 1 && names[0] != "bin" {
		b.dir = path.Join(b.dir, names[0])
	}
	if !t.has(b, "compile") && !t.has(b, "supply") && !t.has(b, "finalize") {
		if t.has(b, "build") {
			return errors.New("it is a Cloud Native Buildpack, and only classic ones, with bin/compile or bin/supply, run here")
		}
		return errors.New("it has no bin/compile, bin/supply or bin/finalize")
	}
	for _, script := range []string{"detect", "compile", "supply", "finalize", "release"} {
		t.tmp.makeExecutable(path.Join(b.dir, "bin", script))
	}
	return nil
}
