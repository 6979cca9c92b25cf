//go:build bench

package bench

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"dea/internal/testbed"
)

const filesNginx = `daemon off; user root; worker_processes auto; pid %[1]s/nginx.pid; events {}
http {
	access_log off; sendfile on;
	server { listen 127.0.0.1:9000; root %[1]s; }
	server { listen 127.0.0.1:9001; location / { proxy_pass http://127.0.0.1:9000; proxy_max_temp_file_size 0; } }
}`

// TestFiles has curl fetch a file that is in the page cache.
func TestFiles(t *testing.T) {
	testbed.Isolated(t, func(t *testing.T) {
		const sizeMB, runs = 512, 9
		lab := newLogsLab(t, "directory_server: {v2_port: 9002}")
		fill := fmt.Sprintf("dd if=/dev/urandom of=large bs=1M count=%d conv=fsync status=none", sizeMB)
		testbed.Page(t, lab.url, fill)
		testbed.Shell(t, `cd "$1"; echo "$2" >nginx.conf; `+fill, lab.dir, fmt.Sprintf(filesNginx, lab.dir))
		nginx := exec.Command("nginx", "-e", "stderr", "-c", lab.dir+"/nginx.conf")
		testbed.Must(t, nginx.Start())
		defer nginx.Process.Signal(syscall.SIGTERM) //nolint:errcheck // the namespace ends it anyway
		testbed.Eventually(t, func() error { _, _, err := testbed.Fetch("http://127.0.0.1:9001/Procfile", ""); return err })

		signed := strings.TrimSpace(lab.Dea("files", "app", "app/large", "--url"))
		direct, err := url.Parse(signed)
		testbed.Must(t, err)
		direct.Host = "127.0.0.1:9002"
		ways := []struct {
			name, url string
			times     durations
		}{
			{name: "nginx", url: "http://127.0.0.1:9000/large"},
			{name: "a signed URL, through the router", url: signed},
			{name: "the same, without the router", url: direct.String()},
			{name: "nginx behind nginx", url: "http://127.0.0.1:9001/large"},
		}
		for range runs {
			for i, way := range ways {
				began := time.Now()
				if got := testbed.Shell(t, `curl -sSf --noproxy '*' -o /dev/null -w '%{size_download}' "$1"`, way.url); got != fmt.Sprint(sizeMB<<20) {
					t.Fatalf("%s sent %s bytes", way.name, got)
				}
				ways[i].times = append(way.times, time.Since(began))
			}
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintf(table, "%d MB, median of %d\tMB/s\tspeed, nginx = 1\n", sizeMB, runs)
		for _, way := range ways {
			fmt.Fprintf(table, "%s\t%.0f\t%.2fx\n", way.name, sizeMB/way.times.ms(0.5)*1000, ways[0].times.ms(0.5)/way.times.ms(0.5))
		}
		testbed.Must(t, table.Flush())
	})
}
