package table

import (
	"strings"

	"dea/internal/protocol"
)

const maxHostLength = 255

// HasHost reports whether a route names exactly this host.
func (t *Table) HasHost(host string) bool {
	key := digestOf(host)
	t.mu.Lock()
	defer t.mu.Unlock()
	_, found := t.routes[key]
	return !strings.ContainsAny(host, "*/") && (found || t.pathHosts[key] > 0)
}

// match tries the host, and then the wildcards above it, nearest first.
func (t *Table) match(host, path string) (key digest, found bool) {
	if len(host) > maxHostLength {
		return key, false
	}
	key, found = t.matchPath(host, path)
	for !found && strings.Contains(host, ".") {
		_, host, _ = strings.Cut(host, ".")
		key, found = t.matchPath("*."+host, path)
	}
	return key, found
}

// matchPath finds the route with the longest run of whole segments.
func (t *Table) matchPath(host, path string) (key digest, found bool) {
	key = digestOf(host)
	if t.pathHosts[key] > 0 && strings.HasPrefix(path, "/") {
		uri := host + strings.ToLower(path[:min(len(path), protocol.MaxURILength)])
		for ; len(uri) > len(host); uri = uri[:strings.LastIndexByte(uri, '/')] {
			key := digestOf(uri)
			if _, found := t.routes[key]; found {
				return key, true
			}
		}
	}
	_, found = t.routes[key]
	return key, found
}
