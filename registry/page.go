package registry

import (
	"bytes"
	"fmt"
	"html"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"dea/registry/eureka"
)

const (
	pageHead = `<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><meta name="color-scheme" content="light dark">
<title>Service registry</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; margin: 2rem }
table { border-collapse: collapse }
th, td { text-align: left; vertical-align: top; padding: .3rem 1.5rem .3rem 0; border-bottom: 1px solid #8884; white-space: pre-line; overflow-wrap: anywhere }
[role=alert] { border-left: 4px solid #d80; padding-left: .75rem }
</style>
<h1><a href="?">Service registry</a></h1>
`
	// The page runs nothing and links only to itself, so that nothing which a client registers can act.
	pagePolicy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"
	pageRows   = 1000
)

// page is HTML in which every value is text.
type page struct{ bytes.Buffer }

// add takes its markup from the format alone.
func (p *page) add(format string, values ...any) {
	for i, value := range values {
		values[i] = html.EscapeString(fmt.Sprint(value))
	}
	fmt.Fprintf(p, format+"\n", values...)
}

func (r *Registry) servePage(c call) error {
	var p page
	p.WriteString(pageHead)
	summary := r.table.Summary()
	switch {
	case !r.warm.Load():
		p.add("<p role=alert>Still loading. Listings are refused until that is done.")
	case r.replica.CutOff():
		p.add("<p role=alert>Cut off from the store. This registry answers alone, and will catch up.")
	}
	if summary.Preserving {
		p.add("<p role=alert>Self-preservation is on: too many instances fell silent together, so expired leases stay.")
	}
	if app := strings.ToUpper(c.r.URL.Query().Get("app")); app != "" {
		r.showInstances(&p, app)
	} else {
		p.add("<p>Applications: %s. Instances: %s.", len(summary.Apps), summary.Instances)
		showApplications(&p, summary.Apps)
	}
	c.w.Header().Set("Content-Security-Policy", pagePolicy)
	c.w.Header().Set("Cache-Control", "no-store")
	c.answer(http.StatusOK, "text/html; charset=utf-8", p.Bytes())
	return nil
}

func showApplications(p *page, apps map[string]eureka.Counts) {
	p.add("<table><tr><th>Application<th>Up<th>Starting<th>Out of service<th>Down<th>Unknown</tr>")
	for _, name := range slices.Sorted(maps.Keys(apps)) {
		n := apps[name]
		p.add(`<tr><td><a href="?app=%s">%s</a><td>%s<td>%s<td>%s<td>%s<td>%s</tr>`, url.QueryEscape(name), name,
			n[eureka.Up], n[eureka.Starting], n[eureka.OutOfService], n[eureka.Down], n[eureka.Unknown])
	}
	p.add("</table>")
}

func (r *Registry) showInstances(p *page, app string) {
	items := r.table.Instances(app)
	shown := items[:min(len(items), pageRows)]
	p.add("<h2>%s</h2><p>Showing %s of %s instances.", app, len(shown), len(items))
	p.add("<table><tr><th>Instance<th>Status<th>Address<th>Last heard from<th>Metadata</tr>")
	for _, item := range shown {
		port := item.Port
		if item.SecurePort.Enabled {
			port = item.SecurePort
		}
		var metadata []string
		for _, key := range slices.Sorted(maps.Keys(item.Metadata)) {
			metadata = append(metadata, fmt.Sprintf("%.200s=%.200s", key, item.Metadata[key]))
		}
		p.add("<tr><td>%s<td>%s<td>%s<td>%s<td>%s</tr>", item.ID, item.Status, net.JoinHostPort(item.HostName, strconv.Itoa(int(port.Number))),
			time.UnixMilli(item.Renewed.Load()).UTC().Format(time.DateTime+" MST"), strings.Join(metadata, "\n"))
	}
	p.add("</table>")
}
