package router

import (
	"encoding/binary"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"golang.org/x/net/http/httpguts"

	"dea/router/internal/backend"
	"dea/router/internal/table"
)

const (
	requestIDHeader = "X-Vcap-Request-Id"
	// hopsHeader counts the routers that a request has passed, which ends a route that leads back to one.
	hopsHeader = "X-Dea-Hops"
	maxHops    = 16
)

// originForm drops the scheme and host of an absolute target. net/http has made that host the request's.
func originForm(target string) string {
	if strings.HasPrefix(target, "/") {
		return target
	}
	_, rest, absolute := strings.Cut(target, "://")
	if !absolute {
		return target
	}
	switch at := strings.IndexAny(rest, "/?"); {
	case at < 0:
		return "/"
	case rest[at] == '?':
		return "/" + rest[at:]
	default:
		return rest[at:]
	}
}

// hostName is a Host header without its port or a final dot, in lower case.
func hostName(host string) string {
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// describe works out which endpoint the request wants.
func (req *request) describe(sessionCookies []string) *refusal {
	// HTTP/2 lets through what would break an HTTP/1 request line.
	wellFormed := req.ProtoMajor == 1 ||
		httpguts.ValidHeaderFieldName(req.Method) && httpguts.ValidHostHeader(req.Host) && !strings.Contains(req.target, " ")
	switch {
	case req.Method == http.MethodConnect:
		return &refusal{status: http.StatusMethodNotAllowed, code: "invalid_request", text: "CONNECT is not supported."}
	case !wellFormed || !strings.HasPrefix(req.target, "/") && (req.target != "*" || req.Method != http.MethodOptions):
		return &refusal{status: http.StatusBadRequest, code: "invalid_request", text: "Malformed method, host or target."}
	}
	hops := uint64(0)
	if values := req.Header[hopsHeader]; values != nil {
		hops, _ = strconv.ParseUint(values[0], 10, 8) // anything else counts as none, or as too many
	}
	if hops >= maxHops {
		return &refusal{status: http.StatusLoopDetected, code: "loop_detected", text: "The route leads back to the router. Give it the app's own address."}
	}
	req.exchange.Fields = append(req.exchange.Fields, backend.Field{Name: hopsHeader, Value: strconv.FormatUint(hops+1, 10)})
	req.query.Host = hostName(req.Host)
	req.query.Path, _, _ = strings.Cut(req.target, "?")
	req.query.Sticky = req.pinnedInstance(sessionCookies)
	return req.readTarget()
}

var (
	appInstance     = regexp.MustCompile(`^([\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}):(\d+)$`)
	processInstance = regexp.MustCompile(`^([\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})(?::(\d+))?$`)
)

func (req *request) readTarget() *refusal {
	if values := req.Header["X-Cf-App-Instance"]; values != nil {
		match := appInstance.FindStringSubmatch(values[0])
		if match == nil {
			return &refusal{status: http.StatusBadRequest, code: "invalid_cf_app_instance_header", text: "X-Cf-App-Instance must be GUID:INDEX."}
		}
		req.query.Target = table.Target{App: match[1], Index: match[2]}
	} else if values := req.Header["X-Cf-Process-Instance"]; values != nil {
		match := processInstance.FindStringSubmatch(values[0])
		if match == nil {
			return &refusal{status: http.StatusBadRequest, code: "invalid_cf_process_instance_header", text: "X-Cf-Process-Instance must be GUID or GUID:INDEX."}
		}
		req.query.Target = table.Target{Process: match[1], Index: match[2]}
	}
	return nil
}

// setForwarded says where the request came from. Only a trusted proxy's word on that is passed on.
func (rt *Router) setForwarded(req *request) {
	req.peer, _, _ = net.SplitHostPort(req.RemoteAddr) // net/http wrote it
	req.id = newRequestID()
	req.forwardedFor, req.forwardedProto = req.peer, "http"
	if req.TLS != nil {
		req.forwardedProto = "https"
	}
	trusted := rt.trusts(req.peer)
	var earlierHops []string
	hasProto, hasHost, hasStart := false, false, false
	fields := slices.DeleteFunc(req.exchange.Fields, func(f backend.Field) bool {
		switch {
		case backend.IsReserved(f.Name), backend.IsForwarded(f.Name) && (!trusted || strings.Contains(f.Name, "_")):
			return true
		case f.Name == "X-Forwarded-For":
			earlierHops = append(earlierHops, f.Value)
			return true
		case f.Name == "X-Forwarded-Proto":
			hasProto, req.forwardedProto = true, f.Value
		case f.Name == "X-Forwarded-Host":
			hasHost = true
		case f.Name == "X-Request-Start":
			hasStart = true
		}
		return false
	})
	if earlierHops != nil {
		req.forwardedFor = strings.Join(append(earlierHops, req.peer), ", ")
	}
	fields = append(fields, backend.Field{Name: "X-Forwarded-For", Value: req.forwardedFor}, backend.Field{Name: requestIDHeader, Value: req.id})
	if !hasProto {
		fields = append(fields, backend.Field{Name: "X-Forwarded-Proto", Value: req.forwardedProto})
	}
	if !hasHost {
		fields = append(fields, backend.Field{Name: "X-Forwarded-Host", Value: req.Host})
	}
	if !hasStart {
		fields = append(fields, backend.Field{Name: "X-Request-Start", Value: strconv.FormatInt(req.began.UnixMilli(), 10)})
	}
	req.exchange.Fields = fields
}

func (rt *Router) trusts(peer string) bool {
	if len(rt.cfg.TrustedProxies) == 0 {
		return false
	}
	addr, _ := netip.ParseAddr(peer) // no prefix contains the zero address
	return slices.ContainsFunc(rt.cfg.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(addr.WithZone("")) })
}

// newRequestID is a version 4 UUID. It is no secret, so it does without the kernel's generator.
func newRequestID() string {
	var id uuid.UUID
	binary.BigEndian.PutUint64(id[:8], rand.Uint64()&^0xf000|0x4000)
	binary.BigEndian.PutUint64(id[8:], rand.Uint64()>>2|1<<63)
	return id.String()
}

// appendIdentity tells the app which of its instances was meant.
func appendIdentity(fields []backend.Field, e *table.Endpoint) []backend.Field {
	instance := e.InstanceID
	if instance == "" {
		instance = e.Addr
	}
	fields = append(fields, backend.Field{Name: "X-Cf-Instanceid", Value: instance})
	if e.App != "" {
		fields = append(fields, backend.Field{Name: "X-Cf-Applicationid", Value: e.App})
	}
	if e.Index != "" {
		fields = append(fields, backend.Field{Name: "X-Cf-Instanceindex", Value: e.Index})
	}
	return fields
}
