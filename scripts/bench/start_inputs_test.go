//go:build bench

package bench

import (
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

// oddLimits are different for every number, and none is round.
func oddLimits(i int, order *protocol.Start) {
	order.Limits.MemoryMB, order.Limits.DiskMB = 37+14*i, 301+58*i
}

// distinctDroplet gives the order a droplet of its own: the files, and one that no other has.
func (d *deaStarter) distinctDroplet(files map[string]string, i int, order *protocol.Start) {
	files = maps.Clone(files)
	files["app/version"] = fmt.Sprint(i)
	made := d.agent.Order(fmt.Sprint("app", i), files)
	order.App, order.Name, order.URIs, order.SHA1, order.DropletURL = made.App, made.Name, made.URIs, made.SHA1, made.DropletURL
}

// TestStartUntuned compares the usual start with those that the pool was not filled for.
func TestStartUntuned(t *testing.T) {
	withTinyApp(t, func(t *testing.T, _ string, droplet map[string]string) {
		const count = 15
		d := newDeaStarter(t, droplet, shippedPool, fmt.Sprintf("stacks: [{name: second, package_path: %q}]", testbed.RootFS(t, "1")))
		usual := d.orders[0]
		var rows []startRow
		measure := func(name string) { rows = append(rows, startRow{name, timeStarts(t, d, oneAtATime(count))}) }
		measure("the usual")
		d.vary(count, oddLimits)
		measure("odd sizes, each new to the node")
		measure("the same odd sizes again")
		d.orders = []protocol.Start{usual}
		d.vary(count, func(i int, order *protocol.Start) { d.distinctDroplet(droplet, i, order) })
		measure("droplets, each new to the node")
		measure("the same droplets again")
		usual.Stack, d.ready = "second", 2*shippedPool
		d.use(usual)
		measure("a second stack, in use")
		printStarts(t, "One at a time", rows...)
	})
}

// scriptedFetch is what an operator would write: download, unpack, crun run.
type scriptedFetch struct {
	*ociPeer
	url string
}

func (s scriptedFetch) start(poll time.Duration) error {
	dir := publicDir(s.t)
	testbed.Shell(s.t, `cd "$1"; curl -sSf --noproxy '*' -o droplet.tgz "$2"; tar xzf droplet.tgz`, dir, s.url)
	s.appDir = filepath.Join(dir, "app")
	return s.ociPeer.start(poll)
}

// TestStartFetching starts droplets that are not yet on the node. Their files are parts of Go's source tree.
func TestStartFetching(t *testing.T) {
	withTinyApp(t, func(t *testing.T, dir string, small map[string]string) {
		const count = 7
		testbed.Shell(t, `cp -r "$(go env GOROOT)"/src/{crypto,encoding,go,net} "$1"`, dir)
		large := dropletOf(t, dir, "./tiny")
		d := newDeaStarter(t, small, shippedPool)
		var ours []durations
		var urls []string
		for _, files := range []map[string]string{small, large} {
			d.vary(count, func(i int, order *protocol.Start) { d.distinctDroplet(files, i, order) })
			pushPause(0)
			ours, urls = append(ours, timeStarts(t, d, oneAtATime(count))), append(urls, d.orders[0].DropletURL)
		}
		d.end()
		for i, files := range []map[string]string{small, large} {
			var bytes int
			for _, content := range files {
				bytes += len(content)
			}
			pushPause(0)
			printStarts(t, fmt.Sprintf("%d files, %.1f MB", len(files), float64(bytes)/1e6), startRow{"dea", ours[i]},
				startRow{"curl, tar xzf, crun run", timeStarts(t, scriptedFetch{newCrun(t, "", "./tiny"), urls[i]}, oneAtATime(count))})
		}
	})
}

// TestStartRuntimes starts the example apps, whose own start is most of the time.
func TestStartRuntimes(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		dir := publicDir(t)
		testbed.Shell(t, `cd "$2/examples"; cp nodejs/server.js python/app.py "$1"; CGO_ENABLED=0 go build -C go -o "$1/hello"`, dir, testbed.Repo())
		commands := []string{"./hello", "node server.js", "python3 app.py"}
		d := newDeaStarter(t, dropletOf(t, dir, commands[0]), shippedPool)
		var ours []durations
		for _, command := range commands {
			d.orders[0].Command = command
			ours = append(ours, timeStarts(t, d, oneAtATime(15)))
		}
		d.end()
		for i, command := range commands {
			printStarts(t, command, startRow{"dea", ours[i]},
				startRow{"crun run", timeStarts(t, newCrun(t, dir, strings.Fields(command)...), oneAtATime(15))})
		}
	})
}
