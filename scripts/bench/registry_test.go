//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"dea/internal/testbed"
	"dea/registry/eureka"
)

const (
	registryInstances = 100_000
	registryApps      = 5_000
	registryPassword  = "bench"
)

// registryLab is the built dea registry, on a store of its own, and a bare net/http handler.
type registryLab struct {
	t      *testing.T
	url    string
	client *http.Client
}

func registryInstance(i int) *eureka.Instance {
	app, host := fmt.Sprint("service-", i%registryApps), fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255)
	home := "http://" + host + ":8080/"
	return &eureka.Instance{
		App: app, ID: fmt.Sprintf("node-%d:%s:8080", i, app), HostName: host, IPAddr: host, VIP: app, SecureVIP: app,
		Port: eureka.Port{Number: 8080, Enabled: true}, Lease: eureka.Lease{DurationSeconds: 3600}, Dirty: 1000,
		Metadata:    map[string]string{"management.port": "8080", "zone": fmt.Sprint("zone-", i%3)},
		HomePageURL: home, StatusPageURL: home + "actuator/info", HealthCheckURL: home + "actuator/health",
	}
}

// call copies the answer, which stays compressed, to a writer.
func (lab *registryLab) call(method, url string, body []byte, to io.Writer, headers ...string) error {
	request, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.SetBasicAuth("eureka", registryPassword)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := lab.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s %s: %s", method, url, response.Status)
	}
	_, err = io.CopyBuffer(struct{ io.Writer }{to}, response.Body, make([]byte, max(min(response.ContentLength, 1<<20), 1)))
	return err
}

func (lab *registryLab) register(in *eureka.Instance) error {
	var w eureka.Writer
	w.Document(in)
	return lab.call(http.MethodPost, lab.url+"apps/"+in.App, w.Bytes, io.Discard, "Content-Type", "application/json")
}

// renewalRate has wrk renew every instance in turn, out of the order in which they are kept.
func (lab *registryLab) renewalRate(url string) float64 {
	script := filepath.Join(lab.t.TempDir(), "renew.lua")
	testbed.Must(lab.t, os.WriteFile(script, fmt.Appendf([]byte(routerWrkReport), `
local i = 0
function request()
	i = (i + 7919) %% %d
	local app = i %% %d
	return "PUT /eureka/apps/SERVICE-" .. app .. "/node-" .. i .. ":service-" .. app .. ":8080?status=UP&lastDirtyTimestamp=1000 HTTP/1.1\r\n" ..
		"Host: registry\r\nAuthorization: Basic ZXVyZWthOmJlbmNo\r\nContent-Length: 0\r\n\r\n"
end`, registryInstances, registryApps), 0o600))
	outcome := testbed.Finish(lab.t, exec.Command("wrk", "-t1", "-c64", "-d2", "-s", script, url))
	var requests, failures, micros float64
	_, counts, _ := strings.Cut(outcome.Stdout, "result ")
	if _, err := fmt.Sscan(counts, &requests, &failures, &micros); err != nil || failures > 0 {
		lab.t.Fatalf("renewals failed: %v\n%+v", err, outcome)
	}
	return requests / micros * 1e6
}

func (lab *registryLab) readMillis(url string, headers []string) float64 {
	began := time.Now()
	testbed.Must(lab.t, lab.call(http.MethodGet, url, nil, io.Discard, headers...))
	return millis(time.Since(began))
}

// churn registers a changed instance a hundred times a second.
func (lab *registryLab) churn() (stop func()) {
	done := make(chan struct{})
	var changing sync.WaitGroup
	changing.Go(func() {
		for i, ticks := 0, time.Tick(10*time.Millisecond); ; i++ {
			select {
			case <-done:
				return
			case now := <-ticks:
				in := registryInstance(i * 7919 % registryInstances)
				in.Metadata["changed"] = now.String()
				changing.Go(func() {
					if err := lab.register(in); err != nil {
						lab.t.Error(err)
					}
				})
			}
		}
	})
	return func() { close(done); changing.Wait() }
}

// compareListing times a listing, unchanged and then changing, against a handler that only sends the same bytes.
func (lab *registryLab) compareListing(table io.Writer, name string, headers ...string) {
	var body bytes.Buffer
	first := lab.readMillis(lab.url+"apps", headers)
	testbed.Must(lab.t, lab.call(http.MethodGet, lab.url+"apps", nil, &body, headers...))
	bare := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(body.Len()))
		_, _ = w.Write(body.Bytes()) // the reader sees a failure
	}))
	defer bare.Close()
	var ours, theirs, changing []float64
	for began := time.Now(); time.Since(began) < 2*time.Second; {
		ours, theirs = append(ours, lab.readMillis(lab.url+"apps", headers)), append(theirs, lab.readMillis(bare.URL, headers))
	}
	stop := lab.churn()
	for range 21 {
		time.Sleep(100 * time.Millisecond)
		changing = append(changing, lab.readMillis(lab.url+"apps", headers))
	}
	stop()
	unchanged, sending := median(ours), median(theirs)
	fmt.Fprintf(table, "%s\t%.1f\t%.0f\t%.1f\t%.1f\t%.2fx\t%.1f\t%.1f\n", name, float64(body.Len())/(1<<20), first, unchanged, sending,
		unchanged/sending, median(changing), quantile(changing, 1))
}

func TestRegistry(t *testing.T) {
	t.Setenv("DEA_REGISTRY_PASSWORD", registryPassword)
	daemon := testbed.StartDaemon(t, "registry", "--data", t.TempDir(), "--http", "127.0.0.1:0")
	lab := &registryLab{t: t, url: strings.Fields(daemon.Ready)[1], client: &http.Client{
		Transport: &http.Transport{MaxIdleConnsPerHost: 128, DisableCompression: true},
	}}
	pid := daemon.Cmd.Process.Pid

	began := time.Now()
	var filling errgroup.Group
	filling.SetLimit(128)
	for i := range registryInstances {
		filling.Go(func() error { return lab.register(registryInstance(i)) })
	}
	testbed.Must(t, filling.Wait())
	fmt.Printf("%d instances of %d apps, registered and stored at %.0f a second\n", registryInstances, registryApps, registryInstances/time.Since(began).Seconds())

	bare := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer bare.Close()
	var ours, theirs []float64
	for range 3 {
		ours, theirs = append(ours, lab.renewalRate(lab.url)), append(theirs, lab.renewalRate(bare.URL))
	}
	renewals, baseline := median(ours), median(theirs)
	fmt.Printf("Renewals a second: %.0f, bare net/http %.0f: %.0f%%. Peak memory, with the store: %.0f MB\n", renewals, baseline, 100*renewals/baseline, peakMB(pid))

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "full listing\tMB\tfirst ms\tunchanged ms\tbare ms\tcost, bare = 1\t100 changes/s: median ms\tworst ms")
	lab.compareListing(table, "JSON, gzip", "Accept", "application/json", "Accept-Encoding", "gzip")
	lab.compareListing(table, "XML, gzip", "Accept-Encoding", "gzip")
	compressed := peakMB(pid)
	lab.compareListing(table, "JSON", "Accept", "application/json")
	testbed.Must(t, table.Flush())
	fmt.Printf("Peak memory: %.0f MB with the gzip listings, %.0f MB with the plain one too\n", compressed, peakMB(pid))
}
