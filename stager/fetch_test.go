package stager

import (
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

// saying is a buildpack whose app prints the word, and then what is in the buildpack's submodule.
func saying(word string) files {
	return files{"bin/compile": "#!/bin/sh\necho web: echo " + word + " $(cat module/word 2>/dev/null) $(grep -rc hunter[2] .git/config | grep -v 0) >$1/Procfile"}
}

func git(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command("git", append([]string{"-C", dir, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"}, args...)...)
	cmd.Env = append(cmd.Environ(), "GIT_CONFIG_GLOBAL=/dev/null")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("git %v: %v\n%s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

func commit(t *testing.T, dir string, content files) string {
	content.write(t, dir)
	git(t, dir, "init", "-q", "-b", "trunk")
	git(t, dir, "add", "-A")
	git(t, dir, "commit", "-qm", "change")
	return git(t, dir, "rev-parse", "HEAD")
}

func withPassword(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ann" || password != "hunter2 $'" {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (r *rig) privateURL(path string) string {
	return strings.Replace(r.mirrorURL("/private"+path), "://", "://ann:hunter2%20$'@", 1)
}

func (r *rig) naming(buildpacks ...string) protocol.StagingRequest {
	request := r.request(files{"a": "a"})
	request.Properties.Buildpacks = buildpacks
	return request
}

func TestGitBuildpacks(t *testing.T) {
	inRig(t, nil, func(t *testing.T, r *rig) {
		repos := t.TempDir()
		repo := filepath.Join(repos, "pack")
		commit(t, filepath.Join(repos, "module"), files{"word": "module"})
		old := commit(t, repo, saying("old"))
		tagged := commit(t, repo, saying("tagged"))
		git(t, repo, "tag", "-am", "v1", "v1.0")
		git(t, repo, "checkout", "-qb", "feature/x")
		git(t, repo, "submodule", "-q", "add", "../module", "module")
		branch := commit(t, repo, saying("branch"))
		git(t, repo, "checkout", "-q", "trunk")
		git(t, repo, "clean", "-qffd")
		tip := commit(t, repo, saying("tip"))
		git(t, repo, "update-server-info")

		backend := filepath.Join(git(t, repo, "--exec-path"), "git-http-backend")
		env := []string{"GIT_PROJECT_ROOT=" + repos, "GIT_HTTP_EXPORT_ALL=1"}
		r.mirror.Handle("/git/", &cgi.Handler{Path: backend, Root: "/git", Env: env})
		r.mirror.Handle("/private/", withPassword(&cgi.Handler{Path: backend, Root: "/private", Env: env}))
		r.mirror.Handle("/plain/", http.StripPrefix("/plain", http.FileServer(http.Dir(repos))))

		for _, c := range []struct{ url, word, commit string }{
			{r.mirrorURL("/git/pack"), "tip", tip},
			{r.mirrorURL("/git/pack#v1.0"), "tagged", tagged},
			{r.mirrorURL("/git/pack#" + old), "old", old},
			{r.mirrorURL("/git/pack#" + old[:8]), "old", old},
			{r.privateURL("/pack#feature/x"), "branch module", branch},
			{r.mirrorURL("/plain/pack/.git"), "tip", tip},
		} {
			built := r.mustStage(r.naming(c.url))
			r.wantOutput(built, c.word)
			if used := built.Reply.Buildpacks[0]; used.Revision != c.commit {
				t.Errorf("%s: built by %v, want %s", c.url, used, c.commit)
			}
		}
		for _, ref := range []string{"nope", strings.Repeat("a", 40)} {
			wantFailure(t, r.stage(t.Context(), r.naming(r.privateURL("/pack#"+ref))), protocol.StagingBuildpackUnusable, "no branch, tag or commit named "+ref)
		}
		wantFailure(t, r.stage(t.Context(), r.naming(r.mirrorURL("/git/missing"))), protocol.StagingBuildpackUnusable, "not found")

		// Dokku's apps name their buildpacks in a file.
		r.wantOutput(r.mustStage(r.request(files{".buildpacks": "# ours\r\n" + r.mirrorURL("/git/pack#v1.0") + "\r\nbinary\r\n"})), "tagged")
	})
}

func TestArchiveBuildpacks(t *testing.T) {
	inRig(t, nil, func(t *testing.T, r *rig) {
		dir := t.TempDir()
		archives := files{"a.tgz": string(saying("a.tgz").tgz(t)), "a.zip": string(saying("a.zip").zip(t)), "page.zip": "<html>"}
		archives.write(t, dir)
		r.mirror.Handle("/private/", withPassword(http.StripPrefix("/private", http.FileServer(http.Dir(dir)))))
		for _, name := range []string{"a.tgz", "a.zip"} {
			built := r.mustStage(r.naming(r.privateURL("/" + name + `?signature=hunter2"[1-2]`)))
			r.wantOutput(built, name)
			if used := built.Reply.Buildpacks[0]; used.Revision != digestOf([]byte(archives[name])) {
				t.Errorf("built by %v", used)
			}
		}
		wantFailure(t, r.stage(t.Context(), r.naming(r.privateURL("/missing.zip"))), protocol.StagingBuildpackUnusable, "404")
		wantFailure(t, r.stage(t.Context(), r.naming(r.privateURL("/page.zip"))), protocol.StagingBuildpackUnusable, "not a readable zip")

		// The host could download from the blob store, and a container cannot.
		wantFailure(t, r.stage(t.Context(), r.naming(r.blobs.put("a.tgz", saying("host").tgz(t)))), protocol.StagingBuildpackUnusable, "curl failed")

		// The mirror's certificate is trusted only because the operator says so.
		r.cfg.Certificates = nil
		wantFailure(t, r.stage(t.Context(), r.naming(r.privateURL("/a.tgz"))), protocol.StagingBuildpackUnusable, "certificate")
	})
}

func TestSourceNamesHoldNoSecret(t *testing.T) {
	from, err := parseSource("https://token@example.com/a/b.git?key=1#v2", nil)
	testbed.Must(t, err)
	if from.name != "https://example.com/a/b.git#v2" || from.ref != "v2" {
		t.Errorf("%+v", from)
	}
}
