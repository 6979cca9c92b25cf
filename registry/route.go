package registry

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"dea/registry/eureka"
	"dea/registry/internal/table"
)

// call is one request, with what its path and credentials say.
type call struct {
	w      http.ResponseWriter
	r      *http.Request
	caller table.Caller
	key    eureka.Key // as much of it as the path names
	vip    string
}

// operation returns an error only before it has begun its answer.
type operation func(*Registry, call) error

// operations is what one path does for each method.
type operations struct{ get, post, put, delete operation }

func (o operations) pick(method string) operation {
	switch method {
	case http.MethodGet, http.MethodHead:
		return o.get
	case http.MethodPost:
		return o.post
	case http.MethodPut:
		return o.put
	case http.MethodDelete:
		return o.delete
	}
	return nil
}

func (o operations) allowed() (methods []string) {
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if o.pick(method) != nil {
			methods = append(methods, method)
		}
	}
	return methods
}

// serve routes by hand. ServeMux redirects doubled and missing slashes, and Eureka's clients do not follow.
func (r *Registry) serve(w http.ResponseWriter, request *http.Request) {
	if request.URL.Path == "/metrics" {
		r.serveMetrics(w, request)
		return
	}
	c := call{w: w, r: request}
	var known bool
	if c.caller.Origin, known = r.gate.identify(request); !known {
		r.deny(w)
		return
	}
	c.caller.Peer = c.caller.App == "" && strings.EqualFold(request.Header.Get("X-Netflix-Discovery-Replication"), "true")
	var room [6]string
	found := c.route(segments(request.URL, room[:0]))
	if serve := found.pick(request.Method); serve != nil {
		r.metrics.byMethod[request.Method].Inc()
		if err := serve(r, c); err != nil {
			c.refuse(err)
		}
	} else if allowed := found.allowed(); allowed != nil {
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		w.WriteHeader(http.StatusMethodNotAllowed)
	} else {
		w.WriteHeader(http.StatusNotFound)
	}
}

// segments leaves out empty ones. An escaped slash stays inside its own.
func segments(u *url.URL, path []string) []string {
	text, escaped := u.Path, u.RawPath != ""
	if escaped {
		text = u.RawPath
	}
	for segment := range strings.SplitSeq(text, "/") {
		if escaped {
			segment, _ = url.PathUnescape(segment) // the whole path has been unescaped once already
		}
		if segment != "" {
			path = append(path, segment)
		}
	}
	return path
}

// route notes the names in a path, and gives what may be done to it.
func (c *call) route(path []string) operations {
	if len(path) > 0 {
		if path[0] != "eureka" {
			return operations{}
		}
		if path = path[1:]; len(path) > 0 && path[0] == "v2" {
			path = path[1:]
		}
	}
	is := func(first string, length int) bool { return len(path) == length && path[0] == first }
	if len(path) >= 2 && path[0] == "apps" {
		if c.key.App = strings.ToUpper(path[1]); len(path) >= 3 {
			c.key.ID = path[2]
		}
	}
	switch {
	case is("apps", 3):
		return operations{get: (*Registry).serveInstance, put: (*Registry).renew, delete: (*Registry).cancel}
	case is("apps", 1):
		return operations{get: (*Registry).serveAll}
	case is("apps", 2) && path[1] == "delta":
		return operations{get: (*Registry).serveDelta, post: (*Registry).register}
	case is("apps", 2):
		return operations{get: (*Registry).serveApplication, post: (*Registry).register}
	case is("apps", 4) && path[3] == "status":
		return operations{put: (*Registry).override, delete: (*Registry).clearOverride}
	case is("apps", 4) && path[3] == "metadata":
		return operations{put: (*Registry).mergeMetadata}
	case is("instances", 2):
		c.key.ID = path[1]
		return operations{get: (*Registry).serveInstance}
	case is("vips", 2):
		c.vip = path[1]
		return operations{get: (*Registry).serveVIP}
	case is("svips", 2):
		c.vip = path[1]
		return operations{get: (*Registry).serveSecureVIP}
	case is("peerreplication", 2) && path[1] == "batch":
		return operations{post: (*Registry).replicate}
	case is("asg", 3) && path[2] == "status":
		return operations{put: func(*Registry, call) error {
			return refusal{http.StatusBadRequest, "AWS auto scaling groups are not supported; set the status of each instance"}
		}}
	case is("serverinfo", 2) && path[1] == "statusoverrides":
		return operations{get: (*Registry).serveOverrides}
	case is("status", 1):
		return operations{get: (*Registry).serveStatus}
	case len(path) == 0:
		return operations{get: (*Registry).servePage}
	}
	return operations{}
}

// refusal is an answer in plain text.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return r.text }

func statusOf(err error) int {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused.status
	}
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, table.ErrUnknown), errors.Is(err, table.ErrBehind):
		return http.StatusNotFound
	case errors.Is(err, table.ErrAhead):
		return http.StatusConflict
	case errors.Is(err, table.ErrForbidden):
		return http.StatusForbidden
	case errors.Is(err, table.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	}
	return http.StatusInternalServerError
}

// refuse sends no body with a 404. After a renewal, Netflix's client would take it for an instance, and fail before
// it could register again.
func (c call) refuse(err error) {
	status := statusOf(err)
	if status == http.StatusNotFound {
		c.w.WriteHeader(status)
		return
	}
	c.answer(status, "text/plain; charset=utf-8", []byte(err.Error()))
}

func (c call) answer(status int, contentType string, body []byte) {
	c.setType(contentType)
	c.w.WriteHeader(status)
	_, _ = c.w.Write(body) // a caller that has gone needs no answer
}

func (c call) setType(contentType string) {
	c.w.Header().Set("Content-Type", contentType)
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
}

// format is XML unless the caller names JSON.
func (c call) format() eureka.Format {
	if c.headerHas("Accept", "json") {
		return eureka.JSON
	}
	return eureka.XML
}

func (c call) headerHas(name, word string) bool {
	return strings.Contains(strings.ToLower(strings.Join(c.r.Header[name], ",")), word)
}
