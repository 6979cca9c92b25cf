package backend

import (
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
)

func isHopByHop(name string) bool {
	switch name {
	case "Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade":
		return true
	}
	return false
}

// namesFields reports whether a Connection header may name other headers, which are then hop-by-hop too.
func namesFields(connection []string) bool {
	return len(connection) > 1 || len(connection) == 1 && !strings.EqualFold(connection[0], "keep-alive")
}

// removeHopByHop leaves Trailer, which net/http uses to announce the trailers to the client.
func removeHopByHop(header http.Header) {
	for _, list := range header["Connection"] {
		for name := range strings.SplitSeq(list, ",") {
			if name = strings.TrimSpace(name); !strings.EqualFold(name, "Content-Length") {
				header.Del(name)
			}
		}
	}
	for name := range header {
		if isHopByHop(name) && name != "Trailer" {
			delete(header, name)
		}
	}
}

func mayTrail(name string) bool {
	return httpguts.ValidHeaderFieldName(name) && httpguts.ValidTrailerHeader(name) && !isHopByHop(name)
}

func appendField(head []byte, name, value string) []byte {
	head = append(head, name...)
	head = append(head, ": "...)
	head = append(head, value...)
	return append(head, "\r\n"...)
}

// IsForwarded reports whether a header says where a request came from, which only a proxy may be believed about.
func IsForwarded(name string) bool {
	return hasPrefix(name, "x-forwarded-") || isNamed(name, "forwarded") || isNamed(name, "x-real-ip")
}

// IsReserved reports whether a header is the router's own to set or to consume.
func IsReserved(name string) bool {
	if hasPrefix(name, "x-cf-") {
		name = name[len("x-cf-"):]
		return isNamed(name, "applicationid") || isNamed(name, "instanceid") || isNamed(name, "instanceindex") ||
			isNamed(name, "app-instance") || isNamed(name, "process-instance")
	}
	return isNamed(name, "x-vcap-request-id") || isNamed(name, "x-dea-hops")
}

func isNamed(name, lower string) bool { return len(name) == len(lower) && hasPrefix(name, lower) }

// hasPrefix compares as CGI and its heirs do, to whom X_Forwarded_For is X-Forwarded-For.
func hasPrefix(name, lower string) bool {
	if len(name) < len(lower) {
		return false
	}
	for i := range len(lower) {
		if name[i]|0x20 != lower[i] && (name[i] != '_' || lower[i] != '-') {
			return false
		}
	}
	return true
}
