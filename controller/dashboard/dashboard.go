// Package dashboard is the pages that a browser shows of the platform, and the history behind their plots. The pages
// are static and public: all that they show they get from the API, with a session. Everything here is safe for
// concurrent use, and nothing survives a restart.
package dashboard

import (
	"embed"
	"net/http"
)

//go:embed assets
var assets embed.FS

// policy lets only our own files run, and has the browser refuse every way of turning a string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Register adds the page at / and its files beneath /dashboard/.
func Register(mux *http.ServeMux) {
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { serve(w, r, "index.html") })
	mux.HandleFunc("GET /dashboard/{file}", func(w http.ResponseWriter, r *http.Request) { serve(w, r, r.PathValue("file")) })
}

func serve(w http.ResponseWriter, r *http.Request, name string) {
	for header, value := range map[string]string{
		"Content-Security-Policy": policy,
		"X-Content-Type-Options":  "nosniff",
		"Referrer-Policy":         "no-referrer",
		"Cache-Control":           "no-cache",
		// Apps are on the same site, so the browser must be told to give theirs no handle on this window or its process.
		"Cross-Origin-Opener-Policy":   "same-origin",
		"Cross-Origin-Resource-Policy": "same-origin",
		"Origin-Agent-Cluster":         "?1",
	} {
		w.Header().Set(header, value)
	}
	http.ServeFileFS(w, r, assets, "assets/"+name)
}
