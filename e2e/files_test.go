package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

// filesKeepCrashes is for tests whose crashes and droplets must stay, however full this machine's disk is.
const filesKeepCrashes = "crash_block_usage_ratio_threshold: 1\ncrash_inode_usage_ratio_threshold: 1\n"

func filesURL(a *testbed.Agent, app protocol.AppID, path string) string {
	return a.Find(protocol.FindDroplet{Filter: appFilter(app), Path: &path})[0].FileURIv2
}

func filesV1URL(t *testing.T, a *testbed.Agent, app protocol.AppID, path string) string {
	found := findApp(a, app)[0]
	base, err := url.Parse(found.FileURI + found.Staged + "/" + path)
	testbed.Must(t, err)
	base.User = url.UserPassword(found.Credentials[0], found.Credentials[1])
	return base.String()
}

// filesGet gives the status and the body, with each run of blanks made one.
func filesGet(t *testing.T, url string) string {
	t.Helper()
	status, body, err := testbed.Fetch(url, "")
	testbed.Must(t, err)
	return fmt.Sprint(status, " ", strings.Join(strings.Fields(body), " "))
}

func filesOpen(t *testing.T, url string) *bufio.Reader {
	t.Helper()
	response, err := (&http.Client{Transport: testbed.Browser.Transport, Timeout: 4 * testbed.Patience}).Get(url)
	testbed.Must(t, err)
	t.Cleanup(func() { response.Body.Close() })
	wantEqual(t, "status", response.StatusCode, http.StatusOK)
	return bufio.NewReader(response.Body)
}

func filesLine(t *testing.T, stream *bufio.Reader) string {
	t.Helper()
	line, err := stream.ReadString('\n')
	testbed.Must(t, err)
	return strings.TrimSuffix(line, "\n")
}

// filesRest wants a clean end.
func filesRest(t *testing.T, stream io.Reader) string {
	t.Helper()
	rest, err := io.ReadAll(stream)
	testbed.Must(t, err)
	return string(rest)
}

func filesProbeWith(files map[string]string) map[string]string {
	files["app/probe.pl"], files["staging_info.yml"] = testbed.ProbeApp, "start_command: perl probe.pl"
	return files
}

const (
	filesForbidden = `403 {"error":"Not accessible"}`
	filesUnknown   = `404 {"error":"Unknown instance"}`
)

func TestFilesBothServersShowWhatTheAppSees(t *testing.T) {
	withAgent(t, "directory_server: {v2_port: 5678}", func(t *testing.T, a *testbed.Agent) {
		route := a.Run(a.Order("shop", filesProbeWith(map[string]string{
			"app/d/kept": "shipped", "app/d/changed": "old", "app/d/deleted": "", "logs/staging_task.log": "built",
		})))
		inside(t, route, `cd d; rm deleted; printf new >changed; printf private >.made; ln -s /app/d/kept link
			printf forged >../../logs/stdout.log`)
		testbed.Page(t, urlOf(route)+"visit", "")
		wantEqual(t, "output", filesLine(t, filesOpen(t, filesURL(a, "shop", "logs/stdout.log")+"&tail&tail_offset=0")), "GET /visit")
		for path, want := range map[string]string{
			"app/d/kept": "200 shipped", "app/d/changed": "200 new", "app/d/.made": "200 private", "app/d/link": "200 shipped",
			"logs": "200 staging_task.log 5B stderr.log 0B stdout.log 11B", "logs/stdout.log": "200 GET /visit",
		} {
			wantEqual(t, "v2 "+path, filesGet(t, filesURL(a, "shop", path)), want)
			wantEqual(t, "v1 "+path, filesGet(t, filesV1URL(t, a, "shop", path)), want)
		}
		wantEqual(t, "v2 listing", filesGet(t, filesURL(a, "shop", "app/d")), "200 .made 7B changed 3B kept 7B link 7B")
		wantEqual(t, "v1 listing", filesGet(t, filesV1URL(t, a, "shop", "app/d")), "200 changed 3B kept 7B link 7B")
		wantEqual(t, "v2 root", filesGet(t, filesURL(a, "shop", "")), "200 app/ - logs/ - staging_info.yml 28B tmp/ -")
		wantEqual(t, "v1 root", filesGet(t, filesV1URL(t, a, "shop", "")), "200 app/ - logs/ -")
		wantEqual(t, "deleted", filesGet(t, filesURL(a, "shop", "app/d/deleted")), `404 {"error":"Entity not found"}`)

		found, kept := findApp(a, "shop")[0], filesURL(a, "shop", "app/d/kept")
		wantEqual(t, "v1 with no password", filesGet(t, found.FileURI+found.Staged), "401 Unauthorized")
		wantEqual(t, "another path", filesGet(t, strings.Replace(kept, "kept", "changed", 1)), `401 {"error":"Invalid HMAC"}`)
		a.End(syscall.SIGKILL)
		a.Boot()
		wantEqual(t, "after a restart", filesGet(t, kept), "200 shipped")
		a.Bus.Send(protocol.SubjectStop, appFilter("shop"))
		awaitCount(t, a, "shop", 0)
		wantEqual(t, "after a stop", filesGet(t, kept), filesUnknown)
	})
}

func TestFilesATailFollowsAFileThatTheDropletShipped(t *testing.T) {
	// With so long a timeout, only the kernel's notice can bring a line.
	withAgent(t, "directory_server: {streaming_timeout: 3600}", func(t *testing.T, a *testbed.Agent) {
		route := a.Run(a.Order("shop", filesProbeWith(map[string]string{"app/log/own.log": "shipped\n"})))
		own := filesURL(a, "shop", "app/log/own.log")
		tail, resumable := filesOpen(t, own+"&tail"), filesOpen(t, own+"&tail&tail_file=")
		wantEqual(t, "from the start", filesLine(t, resumable), "shipped")
		inside(t, route, "echo appended >>log/own.log") // the overlay copies it up
		wantEqual(t, "first", filesLine(t, tail), "appended")
		inside(t, route, "mv log/own.log log/own.log.1; echo rotated >log/own.log")
		wantEqual(t, "second", filesLine(t, tail), "rotated")
		wantEqual(t, "one file's", filesRest(t, resumable), "appended\n")
		inside(t, route, "echo last >>log/own.log")
		a.Bus.Send(protocol.SubjectStop, appFilter("shop"))
		wantEqual(t, "at the stop", filesRest(t, tail), "last\n")
	})
}

func TestFilesATailLosesAndDoublesNoLineAcrossRotations(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		route := a.Run(a.Order("shop", nil))
		tail := filesOpen(t, filesURL(a, "shop", "logs/stdout.log")+"&tail")
		const batches, perBatch, width = 5, 12_000, 1000 // 60 MB, and never more than a rotation ahead of the reader
		for first := 0; first < batches*perBatch; first += perBatch {
			inside(t, route, fmt.Sprintf("seq -f %%0%d.0f %d %d >/proc/$MAIN/fd/1", width, first, first+perBatch-1))
			for want := first; want < first+perBatch; {
				switch line := filesLine(t, tail); {
				case line == fmt.Sprintf("%0*d", width, want):
					want++
				case !strings.HasPrefix(line, "[dea: log rotated"):
					t.Fatalf("line %d is %q", want, strings.TrimLeft(line, "0"))
				}
			}
		}
		if logs := filesGet(t, filesURL(a, "shop", "logs")); !strings.Contains(logs, "stdout.log.1 1") || strings.Contains(logs, ".2 ") {
			t.Errorf("logs/ holds %s", logs)
		}
		a.Bus.Send(protocol.SubjectStop, appFilter("shop"))
		wantEqual(t, "after the last line", filesRest(t, tail), "")
	})
}

func TestFilesOfACrashStayUntilItIsReaped(t *testing.T) {
	withAgent(t, filesKeepCrashes+"directory_server: {v2_port: 5678}", func(t *testing.T, a *testbed.Agent) {
		order := a.Order("shop", nil)
		order.Command = `perl probe.pl & until [ -e die ]; do sleep 0.02; done; echo evidence >../tmp/dump; echo dying >&2; exit 3`
		route := a.Run(order)
		errors, dump := filesURL(a, "shop", "logs/stderr.log"), filesURL(a, "shop", "tmp/dump")
		tail := filesOpen(t, errors+"&tail")
		_, _, _ = testbed.Fetch(urlOf(route), "touch die") // it may die before it answers
		const lastWords = "dying\n[dea: app instance exited with status 3]\n"
		wantEqual(t, "a tail through the crash", filesRest(t, tail), lastWords)
		for _, when := range []string{"crashed", "after a restart"} {
			wantEqual(t, when+": v2", filesGet(t, dump), "200 evidence")
			wantEqual(t, when+": v1", filesGet(t, filesV1URL(t, a, "shop", "tmp/dump")), "200 evidence")
			wantEqual(t, when+": a tail", testbed.Page(t, errors+"&tail&tail_offset=0", ""), lastWords)
			if when == "crashed" {
				a.End(syscall.SIGUSR1)
				a.Boot()
			}
		}

		a.End(syscall.SIGUSR1)
		testbed.Shell(t, `echo "crash_lifetime_secs: 1" >>"$1"`, a.ConfigFile)
		a.Boot()
		awaitCount(t, a, "shop", 0)
		testbed.Eventually(t, func() error { // it is unlisted before its container is gone
			if got := filesGet(t, dump); got != filesUnknown {
				return fmt.Errorf("reaped: got %s", got)
			}
			return nil
		})
	})
}

func TestFilesNothingThatAnAppPlantsLeadsOutside(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		outside := testbed.Folder(t, map[string]string{"secret": "the host's"})
		route := a.Run(a.Order("shop", filesProbeWith(map[string]string{"app/shipped": "-> " + outside, "logs": "-> " + outside})))
		wantEqual(t, "planting", inside(t, route, fmt.Sprintf(`ln -s %[1]s absolute; ln -s ../../../../../../../../..%[1]s relative
			ln -s /proc/self/root%[1]s magic; ln -s loop loop; mkdir fifo; mkfifo fifo/secret
			rmdir ../logs; ln -s %[1]s ../logs; truncate -s 100G huge; echo planted`, outside)), "planted")
		for _, name := range []string{"app/shipped", "app/absolute", "app/relative", "app/magic", "app/loop", "app/fifo", "logs"} {
			path := name + "/secret"
			wantEqual(t, path, filesGet(t, filesURL(a, "shop", path)), filesForbidden)
			wantEqual(t, "tail of "+path, filesGet(t, filesURL(a, "shop", path)+"&tail"), filesForbidden)
			wantEqual(t, "v1 "+path, filesGet(t, filesV1URL(t, a, "shop", path)), "403 Not accessible")
		}
		wantEqual(t, "logs", filesGet(t, filesURL(a, "shop", "logs")), "200 stderr.log 0B stdout.log 0B")

		inside(t, route, `mkdir real; printf own >real/secret
			perl -e 'while (1) { for (qw(real absolute fifo)) { rename $_, "swap"; select undef, undef, undef, 1e-4; rename "swap", $_ } }' &>/dev/null &`)
		swap := filesURL(a, "shop", "app/swap/secret")
		for tries, served := 0, 0; tries < 300 || served == 0; tries++ {
			if got := filesGet(t, swap); got == "200 own" {
				served++
			} else if got != filesForbidden && !strings.HasPrefix(got, "404") {
				t.Fatalf("during the swaps: %s", got)
			}
		}

		// Readers that have stopped in the middle of a huge file hold up neither a stop nor a shutdown.
		huge := filesURL(a, "shop", "app/huge")
		filesOpen(t, huge)
		filesOpen(t, huge+"&tail&tail_offset=0")
		a.Bus.Send(protocol.SubjectStop, appFilter("shop"))
		awaitCount(t, a, "shop", 0)
		wantEqual(t, "exit status", a.End(syscall.SIGTERM), 0)
		testbed.Eventually(t, func() error {
			for _, thing := range testbed.Footprint(t, a.DataDir) {
				if strings.Contains(thing, a.DataDir) {
					return fmt.Errorf("left behind: %s", thing)
				}
			}
			return nil
		})
		left, err := filepath.Glob(outside + "/*")
		testbed.Must(t, err)
		secret, err := os.ReadFile(outside + "/secret")
		testbed.Must(t, err)
		wantEqual(t, "outside", fmt.Sprint(len(left), " ", string(secret)), "1 the host's")
	})
}
