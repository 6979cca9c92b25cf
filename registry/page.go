package registry

import (
	"bytes"
	"fmt"
	"html"
	"net/http"
	"net/url"
	"strings"
	"time"

	"dea/internal/api"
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
)

// page is for a registry that runs without a controller, and so without the dashboard. Every value in it is text.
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
	app := strings.ToUpper(c.r.URL.Query().Get("app"))
	view := r.view(app)
	for _, warning := range view.Warnings {
		p.add("<p role=alert>%s", warning)
	}
	if app != "" {
		p.add("<h2>%s</h2><p>Instances: %s.", app, view.Total)
		p.addInstances(view.Instances)
	} else {
		p.add("<p>Applications: %s. Instances: %s.", len(view.Apps), view.Total)
		p.addApplications(view.Apps)
	}
	c.w.Header().Set("Content-Security-Policy", pagePolicy)
	c.w.Header().Set("Cache-Control", "no-store")
	c.answer(http.StatusOK, "text/html; charset=utf-8", p.Bytes())
	return nil
}

func (p *page) addApplications(apps []api.RegistryApp) {
	p.add("<table><tr><th>Application<th>Up<th>Starting<th>Out of service<th>Down<th>Unknown</tr>")
	for _, app := range apps {
		p.add(`<tr><td><a href="?app=%s">%s</a><td>%s<td>%s<td>%s<td>%s<td>%s</tr>`, url.QueryEscape(app.Name), app.Name,
			app.Up, app.Starting, app.OutOfService, app.Down, app.Unknown)
	}
	p.add("</table>")
}

func (p *page) addInstances(instances []api.RegistryInstance) {
	p.add("<table><tr><th>Instance<th>Status<th>Address<th>Last heard from<th>Metadata</tr>")
	for _, in := range instances {
		p.add("<tr><td>%s<td>%s<td>%s<td>%s<td>%s</tr>", in.ID, in.Status, in.Address, in.Renewed.Format(time.DateTime+" MST"), strings.Join(in.Metadata, "\n"))
	}
	p.add("</table>")
}
