package router

import (
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"net/http"
)

func (rt *Router) statusHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", rt.serveHealth)
	mux.HandleFunc("GET /is-process-alive-do-not-use-for-loadbalancing", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "ok")
	})
	mux.Handle("GET /routes", rt.withCredentials(http.HandlerFunc(rt.serveRoutes)))
	mux.Handle("GET /metrics", rt.withCredentials(rt.metrics))
	return mux
}

func (rt *Router) serveHealth(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Cache-Control", "private, max-age=0")
	w.Header().Set("Expires", "0")
	if rt.draining.Load() {
		http.Error(w, "draining", http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

func (rt *Router) serveRoutes(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(rt.table.List()) // fails only if the client has left
}

func (rt *Router) withCredentials(next http.Handler) http.Handler {
	wanted := []byte(rt.cfg.StatusUser + ":" + rt.cfg.StatusPassword)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		if rt.cfg.StatusPassword != "" && subtle.ConstantTimeCompare([]byte(user+":"+password), wanted) == 1 {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="router"`)
		http.Error(w, "Give the status user and password. A router that was started without a password lets nobody in.", http.StatusUnauthorized)
	})
}
