package directory

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"dea/internal/testbed"
)

func TestChecksComeInTheProtocolsOrder(t *testing.T) {
	f := start(t)
	f.write("home/app/a b&c", "text")
	expired := f.config.BaseURL + sign(testKey, instanceRoute("nobody"), "../x", time.Now().Add(-2*time.Hour))
	for url, want := range map[string]string{
		f.url("app/a b&c"):                                   "200 text",
		f.TaskURL("odd/id ?", "/app/a b&c"):                  "200 text",
		f.url("app/a b&c") + "&tail_offset=x":                "200 text",
		f.config.BaseURL + "/instance_paths/id?path=app":     refused(401, "Invalid HMAC"),
		strings.Replace(expired, "path=..", "path=", 1):      refused(401, "Invalid HMAC"),
		strings.Replace(f.url("app"), "/id?", "/nobody?", 1): refused(401, "Invalid HMAC"),
		expired:                          refused(400, "Url expired"),
		f.InstanceURL("nobody", "../"):   refused(404, "Unknown instance"),
		f.TaskURL("nobody", ""):          refused(404, "Unknown staging task"),
		f.InstanceURL("starting", ""):    refused(503, "Instance unavailable"),
		f.TaskURL("starting", ""):        refused(503, "Staging task unavailable"),
		f.url("app/none"):                notFound,
		f.url("app/none") + "&tail":      notFound,
		f.url("app/a b&c/x"):             notFound,
		f.url("app/\x00"):                notFound,
		f.url("/etc/passwd"):             notFound,
		f.url(strings.Repeat("x", 5000)): notFound,
		f.url("../secret"):               forbidden,
		f.url(".."):                      forbidden,
		f.url("logs/../../secret"):       forbidden,
	} {
		equal(t, want, f.get(url))
	}
}

func TestListings(t *testing.T) {
	f := start(t)
	for name, size := range map[string]int64{".hidden": 0, "B": 812, "a": 1536, "big": 5 << 30, "two\nlines\x1b": 1024} {
		f.write("home/app/"+name, "")
		testbed.Must(t, os.Truncate(f.path("home/app/"+name), size))
	}
	f.link("home/app/to-a", "/app/a")
	f.link("home/app/to-logs", "../logs")
	f.link("home/app/to-secret", "../../secret")
	equal(t, listing(".hidden", "0B", "B", "812B", "a", "1.5K", "big", "5.0G", "to-a", "1.5K", "to-logs/", "-", "to-secret", "12B",
		`"two\nlines\x1b"`, "1.0K"), f.get(f.url("app/")))
	equal(t, listing("app/", "-", "logs/", "-"), f.get(f.url("")))
	equal(t, "true", f.open(f.url("app")).Header.Get(headerListing))
	equal(t, "", f.open(f.url("app/a")).Header.Get(headerListing))
	equal(t, "1023B 1.0M 2048.0T", formatSize(1023)+" "+formatSize(1<<20)+" "+formatSize(1<<51))
}

func TestLogsLieOverTheAppsOwn(t *testing.T) {
	f := start(t)
	f.write("logs/stdout.log", "real")
	f.write("logs/stderr.log.1", "being rotated")
	f.write("home/logs/stdout.log", "forged")
	f.write("home/logs/own.log", "own")
	equal(t, listing("own.log", "3B", "stderr.log.1", "13B", "stdout.log", "4B"), f.get(f.url("logs")))
	equal(t, "200 real", f.get(f.url("logs/stdout.log")))
	equal(t, "200 own", f.get(f.url("logs/own.log")))
	equal(t, "200 being rotated", f.get(f.url("logs/stderr.log")))

	testbed.Must(t, os.RemoveAll(f.path("home/logs")))
	f.link("home/logs", f.dir)
	equal(t, listing("stderr.log.1", "13B", "stdout.log", "4B"), f.get(f.url("logs")))
	equal(t, "200 real", f.get(f.url("logs/stdout.log")))
	equal(t, forbidden, f.get(f.url("logs/secret")))
}

func TestATreeMayLackEitherPart(t *testing.T) {
	logsOnly := start(t, func(f *fixture) { f.tree.Root = nil })
	logsOnly.write("logs/a", "text")
	equal(t, listing("logs/", "-"), logsOnly.get(logsOnly.url("")))
	equal(t, listing("a", "4B"), logsOnly.get(logsOnly.url("logs")))
	equal(t, notFound, logsOnly.get(logsOnly.url("app")))

	rootOnly := start(t, func(f *fixture) { f.tree.Logs = nil })
	rootOnly.write("home/logs/a", "text")
	equal(t, listing("a", "4B"), rootOnly.get(rootOnly.url("logs")))
	equal(t, "200 text", rootOnly.get(rootOnly.url("logs/a")))

	closed := start(t, func(f *fixture) {
		f.tree.Root = f.openRoot("home")
		f.tree.Root.Close()
	})
	equal(t, refused(503, "Instance unavailable"), closed.get(closed.url("")))
}

func TestSymlinksMeanWhatTheyDoInTheContainer(t *testing.T) {
	f := start(t)
	f.write("home/app/sub/deep/file", "text")
	f.write("home/app/sub/sibling", "sibling")
	f.write("logs/stdout.log", "log")
	f.link("home/app/deep", "sub/deep/")
	for i, c := range [][2]string{
		{"sub/deep/file", "200 text"},
		{"deep/../sibling", "200 sibling"},
		{"/app/deep/file", "200 text"},
		{"/home/vcap/app/deep/file", "200 text"},
		{"../../vcap/app/deep/file", "200 text"},
		{"/app/../logs/stdout.log", "200 log"},
		{"/home/vcap", listing("app/", "-", "logs/", "-")},
		{"none", notFound},
		{"/", forbidden},
		{"/home/vcapx", forbidden},
		{"/etc/passwd", forbidden},
		{"/no/such/file", forbidden},
		{"/proc/self/environ", forbidden},
		{"../../secret", forbidden},
		{f.path("secret"), forbidden},
	} {
		f.link(fmt.Sprint("home/app/", i), c[0])
		equal(t, c[0]+c[1], c[0]+f.get(f.url(fmt.Sprint("app/", i))))
	}
	f.link("home/loop", "loop/loop")
	equal(t, forbidden, f.get(f.url("loop")))
}

func TestFilesAreInertAndTakeRanges(t *testing.T) {
	f := start(t)
	f.write("home/app/a.html", "<script>alert(1)</script>")
	f.write("home/app/empty", "")
	for _, url := range []func(string) string{f.url, func(path string) string { return f.v1URL("/id/" + path) }} {
		page := url("app/a.html")
		header := f.open(page).Header
		equal(t, "text/plain; charset=utf-8", header.Get("Content-Type"))
		equal(t, "nosniff", header.Get("X-Content-Type-Options"))
		equal(t, "sandbox; default-src 'none'", header.Get("Content-Security-Policy"))
		equal(t, "206 script", f.get(page, "Range", "bytes=1-6"))
		equal(t, "206 ipt>", f.get(page, "Range", "bytes=-4"))
		equal(t, 416, f.open(page, "Range", "bytes=99-").StatusCode)
		equal(t, "200 ", f.get(url("app/empty"), "Range", "bytes=-4"))
	}
}

func TestV1(t *testing.T) {
	f := start(t)
	for _, name := range []string{"app/.env", "app/a", "app/b", "tomcat/startup", "tomcat/stop", "tmp/x"} {
		f.write("home/"+name, "text")
	}
	f.link("home/tomcat/near", "stop")
	f.link("home/tomcat/far", "../tmp/x")
	const missing, denied = "404 Entity not found.\n", "403 Not accessible\n"
	for path, want := range map[string]string{
		"/id":                strings.TrimSuffix(listing("app/", "-", "logs/", "-", "tomcat/", "-"), "\n"),
		"/id/app/":           strings.TrimSuffix(listing("a", "4B", "b", "4B"), "\n"),
		"/id/app/a?tail":     "200 text",
		"/id/tomcat/near":    "200 text",
		"/id/tomcat/far":     denied,
		"/id/tomcat/startup": denied,
		"/id/tomcat/stop/":   denied,
		"/id/app/%2e%2e/tmp": denied,
		"/id/none":           missing,
		"/nobody/app":        missing,
		"/starting/app":      missing,
		"":                   missing,
	} {
		equal(t, path+want, path+f.get(f.v1URL(path)))
	}
	equal(t, "401 Unauthorized\n", f.get(f.FileURI()+"/id/app/a"))
	equal(t, "401 Unauthorized\n", f.get(strings.Replace(f.v1URL("/id/app/a"), "@", "x@", 1)))
}

func TestWhatAnAppPlantsBlocksNothing(t *testing.T) {
	f := start(t)
	testbed.Must(t, unix.Mkfifo(f.path("home/fifo"), 0o666))
	testbed.Must(t, unix.Mknod(f.path("home/socket"), unix.S_IFSOCK|0o666, 0))
	for _, query := range []string{"", "&tail", "&tail&tail_file="} {
		equal(t, forbidden, f.get(f.url("fifo")+query))
		equal(t, forbidden, f.get(f.url("socket")+query))
	}

	leased, err := os.Create(f.path("home/leased"))
	testbed.Must(t, err)
	defer leased.Close()
	_, err = unix.FcntlInt(leased.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	testbed.Must(t, err)
	equal(t, refused(503, errLocked.message), f.get(f.url("leased")))
}

func TestAMountInTheTreeIsNotEntered(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		f := start(t)
		f.write("home/bound", "")
		testbed.Must(t, unix.Mount(f.path("secret"), f.path("home/bound"), "", unix.MS_BIND, ""))
		equal(t, forbidden, f.get(f.url("bound")))
		testbed.Must(t, unix.Unmount(f.path("home/bound"), 0))
	})
}

func TestASwapBetweenCheckAndOpenLeadsNowhere(t *testing.T) {
	f := start(t)
	f.write("home/a/secret", "own")
	f.link("home/a/link", f.path("secret"))
	testbed.Must(t, unix.Mkfifo(f.path("home/a/fifo"), 0o666))
	f.link("home/b", f.dir)
	folder, err := f.tree.Root.Open("a")
	testbed.Must(t, err)
	defer folder.Close()
	ctx, stop := context.WithCancel(t.Context())
	var swapper sync.WaitGroup
	defer swapper.Wait()
	defer stop()
	swapper.Go(func() {
		for fd, i := int(folder.Fd()), 0; ctx.Err() == nil; i++ {
			_ = unix.Renameat2(fd, "secret", fd, []string{"link", "fifo"}[i%2], unix.RENAME_EXCHANGE)
			_ = unix.Renameat2(fd, "../a", fd, "../b", unix.RENAME_EXCHANGE)
		}
	})
	for tries, served := 0, 0; tries < 500 || served == 0; tries++ {
		switch got := f.get(f.url("a/secret")); got {
		case "200 own":
			served++
		case forbidden:
		default:
			t.Fatal(got)
		}
	}
}

func TestHugeFolders(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		t.Setenv("TMPDIR", "/run") // in memory, where files are made quickly
		f := start(t)
		dir := f.path("home/many/") + "/"
		testbed.Must(t, os.Mkdir(dir, 0o755))
		for i := range maxEntries + 1 {
			if i == 2*shortListing {
				equal(t, i, strings.Count(f.get(f.url("many")), "\n"))
			}
			testbed.Must(t, unix.Symlink("0/0", fmt.Sprint(dir, i)))
		}
		equal(t, refused(422, errLongListing.message), f.get(f.url("many")))
		equal(t, 0, len(f.longListings))
	})
}

func TestAClientThatStopsReadingLosesItsFile(t *testing.T) {
	f := start(t, func(f *fixture) { f.sendTimeout = time.Second })
	f.write("home/huge", "")
	testbed.Must(t, os.Truncate(f.path("home/huge"), 1<<40))
	for _, query := range []string{"", "&tail&tail_offset=0"} {
		conn, err := net.Dial("tcp", f.v2.Addr().String())
		testbed.Must(t, err)
		defer conn.Close()
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: x\r\n\r\n", f.url("huge")+query)
		_, _ = conn.Read(make([]byte, 1)) // the response has begun, or has been given up already
	}
	testbed.Eventually(t, func() error {
		if open := f.openFiles(); open != 2 {
			return fmt.Errorf("%d files are open", open)
		}
		return nil
	})
}

// sendfileSpy counts the bytes that come in the form that net.TCPConn gives to sendfile.
type sendfileSpy struct {
	http.ResponseWriter
	sent int64
}

func (s *sendfileSpy) ReadFrom(r io.Reader) (int64, error) {
	n, err := io.Copy(io.Discard, r)
	if _, isFile := r.(*io.LimitedReader).R.(*os.File); isFile {
		s.sent += n
	}
	return n, err
}

func TestLargeFilesReachSendfile(t *testing.T) {
	f := start(t)
	const size = 3*sendChunk + 1
	f.write("home/large", strings.Repeat("x", size))
	spy := &sendfileSpy{ResponseWriter: httptest.NewRecorder()}
	f.guarded(f.v2Routes().ServeHTTP)(spy, httptest.NewRequest(http.MethodGet, f.url("large"), nil))
	equal(t, size, spy.sent)
	equal(t, "200 "+strings.Repeat("x", size), f.get(f.url("large")))
}
