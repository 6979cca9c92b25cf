//go:build bench

package bench

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"dea/internal/testbed"
)

var (
	routerSeconds = flag.Int("router.seconds", 1, "length of one timed run")
	routerRounds  = flag.Int("router.rounds", 11, "runs of each proxy, taken in turns; the median is printed")
	routerPeers   = flag.String("router.peers", ".", "a pattern for the peers to run")
)

// routerLoad is one kind of traffic, on 64 connections or streams.
type routerLoad struct {
	name                   string
	path                   string
	uploadSize             int
	tls, http2, reconnects bool
}

var routerSmall = routerLoad{name: "Small", path: "/small"}

var routerLoads = []routerLoad{
	routerSmall,
	{name: "Download1MB", path: "/large"},
	{name: "TLS", path: "/small", tls: true},
	{name: "HTTP2", path: "/small", tls: true, http2: true},
	{name: "Upload1KB", path: "/", uploadSize: 1 << 10},
	{name: "Upload1MB", path: "/", uploadSize: 1 << 20},
	{name: "NewConnections", path: "/small", reconnects: true},
}

var routerBrowserHeaders = []string{
	"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/130.0.0.0 Safari/537.36",
	"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
	"Accept-Language: en-US,en;q=0.9",
	"Accept-Encoding: gzip, deflate, br",
	"Cookie: session=0123456789abcdef0123456789abcdef; theme=dark",
}

// routerResult is one run. Times are in microseconds, and CPU is the proxy's for one request.
type routerResult struct{ rate, p99, user, system float64 }

// TestRouter compares proxies under each load, as in: make bench BENCH=Router/Small
func TestRouter(t *testing.T) {
	for _, load := range routerLoads {
		t.Run(load.name, func(t *testing.T) {
			testbed.Isolated(t, func(t *testing.T) { routerCompare(t, load) })
		})
	}
}

func routerCompare(t *testing.T, load routerLoad) {
	lab := routerOpenLab(t)
	var proxies []*routerProxy
	for _, name := range routerPeerNames(t) {
		proxies = append(proxies, lab.start(name))
		lab.measure(proxies[len(proxies)-1], load, 1)
	}
	results := make([][]routerResult, len(proxies))
	for range *routerRounds {
		for i, p := range proxies {
			results[i] = append(results[i], lab.measure(p, load, *routerSeconds))
		}
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	defer table.Flush()
	fmt.Fprintf(table, "%s\treq/s\trange\tdea's rate\tp99 ms\tCPU µs/req\tof it user\tdea's CPU\tpeak MB\t\n", load.name)
	rate, cpu := func(r routerResult) float64 { return r.rate }, func(r routerResult) float64 { return r.user + r.system }
	for i, p := range proxies {
		runs, p99 := results[i], "-"
		if !load.http2 {
			p99 = fmt.Sprintf("%.1f", medianOf(runs, func(r routerResult) float64 { return r.p99 })/1000)
		}
		rates := figuresOf(runs, rate)
		fmt.Fprintf(table, "%s\t%.0f\t%.0f-%.0f\t%.2fx\t%s\t%.1f\t%.1f\t%.2fx\t%.0f\t\n", p.name,
			medianOf(runs, rate), slices.Min(rates), slices.Max(rates), routerRatio(results[0], runs, rate), p99,
			medianOf(runs, cpu), medianOf(runs, func(r routerResult) float64 { return r.user }),
			routerRatio(results[0], runs, cpu), peakMB(p.pid))
	}
}

// routerRatio is the median of each round's own ratio, since the machine's speed drifts from round to round.
func routerRatio(ours, theirs []routerResult, figure func(routerResult) float64) float64 {
	var ratios []float64
	for round := range ours {
		ratios = append(ratios, figure(ours[round])/figure(theirs[round]))
	}
	return median(ratios)
}

func (lab *routerLab) measure(p *routerProxy, load routerLoad, seconds int) routerResult {
	args := lab.loadCommand(p, load, seconds)
	userBefore, systemBefore := cpuTime(lab.t, p.pid)
	output := lab.run(args...)
	user, system := cpuTime(lab.t, p.pid)

	var requests, failures, micros, p99 float64
	var err error
	if load.http2 {
		micros = float64(seconds) * 1e6
		_, counts, _ := strings.Cut(output, " done, ")
		_, err = fmt.Sscanf(counts, "%f succeeded, %f failed", &requests, &failures)
		if !strings.Contains(output, "Application protocol: h2") {
			lab.t.Fatalf("%s did not speak HTTP/2:\n%s", p.name, output)
		}
	} else {
		_, counts, _ := strings.Cut(output, "result ")
		_, err = fmt.Sscan(counts, &requests, &failures, &micros, &p99)
	}
	if err != nil || requests == 0 || failures > 0 {
		lab.t.Fatalf("%s failed under the load %s: %v\n%s", p.name, load.name, err, output)
	}
	perRequest := func(d time.Duration) float64 { return float64(d.Microseconds()) / requests }
	return routerResult{rate: requests / micros * 1e6, p99: p99, user: perRequest(user - userBefore), system: perRequest(system - systemBefore)}
}

const routerWrkReport = `
function done(s, latency)
	local e = s.errors
	print("result " .. s.requests, e.connect + e.read + e.write + e.status + e.timeout, s.duration, latency:percentile(99))
end`

func (lab *routerLab) loadCommand(p *routerProxy, load routerLoad, seconds int) []string {
	url, host, script := fmt.Sprintf("http://127.0.0.1:%d%s", p.port, load.path), routerAppHost, routerWrkReport
	if load.tls {
		url = fmt.Sprintf("https://127.0.0.1:%d%s", p.port+1, load.path)
	}
	if load.uploadSize > 0 {
		host = routerSinkHost
		script += fmt.Sprintf("\nwrk.method = 'POST'; wrk.body = string.rep('x', %d)", load.uploadSize)
	}
	args := []string{"wrk", "-t1", "-c64", "--timeout", "30s", "-d", strconv.Itoa(seconds), "-s", lab.write("load.lua", script), "-H", "Host: " + host}
	if load.http2 {
		args = []string{"h2load", "-c8", "-m8", "-D", strconv.Itoa(seconds), "-H", ":authority: " + host}
	}
	if load.reconnects {
		args = append(args, "-H", "Connection: close")
	}
	for _, header := range routerBrowserHeaders {
		args = append(args, "-H", header)
	}
	return append(args, url)
}
