package registry

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"dea/registry/eureka"
	"dea/registry/internal/table"
)

const (
	maxBodyBytes = 1 << 20
	bodyLimit    = 30 * time.Second
)

// readBody goes by the media type alone, so that a page on another site cannot have a browser post a form as JSON.
func (c call) readBody() (eureka.Format, []byte, error) {
	format := eureka.JSON
	switch mediaType, _, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type")); {
	case strings.HasSuffix(mediaType, "xml"):
		format = eureka.XML
	case !strings.HasSuffix(mediaType, "json"):
		return 0, nil, refusal{http.StatusUnsupportedMediaType, "set Content-Type to application/json or application/xml"}
	}
	tooLarge := refusal{http.StatusRequestEntityTooLarge, "the body is over the limit of 1 MB"}
	if c.r.ContentLength > maxBodyBytes {
		return 0, nil, tooLarge
	}
	err := http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(bodyLimit))
	source := http.MaxBytesReader(c.w, c.r.Body, maxBodyBytes)
	if err == nil && c.headerHas("Content-Encoding", "gzip") {
		source, err = gzip.NewReader(source)
	}
	var body []byte
	if err == nil {
		body, err = io.ReadAll(http.MaxBytesReader(c.w, source, maxBodyBytes))
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return 0, nil, tooLarge
	} else if err != nil {
		return 0, nil, refusal{http.StatusBadRequest, "cannot read request body: " + err.Error()}
	}
	return format, body, nil
}

func (r *Registry) register(c call) error {
	format, body, err := c.readBody()
	if err != nil {
		return err
	}
	in, err := eureka.ReadInstance(format, body)
	if err != nil {
		return c.refuseBody(format, err)
	}
	if err := r.admit(c.caller, c.key.App, in); err != nil {
		return err
	}
	r.replica.Await(in.Key())
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (r *Registry) admit(caller table.Caller, app string, in *eureka.Instance) error {
	if text := in.Refusal(app); text != "" {
		return refusal{http.StatusBadRequest, text}
	}
	return r.table.Register(caller, in)
}

// refuseBody keeps Eureka's words, which name no cause, so the cause goes in a header.
func (c call) refuseBody(format eureka.Format, cause error) error {
	text := cause.Error()
	c.w.Header().Set("X-Registry-Error", strconv.QuoteToASCII(text[:min(len(text), 200)]))
	return c.encode(http.StatusBadRequest, format, struct {
		XMLName xml.Name `json:"-" xml:"error"`
		Message string   `json:"error" xml:"message"`
	}{Message: "cannot parse request body"})
}

func (c call) encode(status int, format eureka.Format, value any) error {
	marshal := json.Marshal
	if format == eureka.XML {
		marshal = xml.Marshal
	}
	body, err := marshal(value)
	if err == nil {
		c.answer(status, format.ContentType(), body)
	}
	return err
}

// find tries an action on the instance that a path names. If there is none, the id may be form-encoded, as
// Steeltoe's are, or another registry may have stored it a moment ago.
func (r *Registry) find(c call, act func(eureka.Key) error) (eureka.Key, error) {
	err := act(c.key)
	if errors.Is(err, table.ErrUnknown) && strings.Contains(c.key.ID, "+") {
		spaced := eureka.Key{App: c.key.App, ID: strings.ReplaceAll(c.key.ID, "+", " ")}
		if err := act(spaced); !errors.Is(err, table.ErrUnknown) {
			return spaced, err
		}
	}
	if errors.Is(err, table.ErrUnknown) && c.key.App != "" {
		r.replica.Fetch(c.r.Context(), c.key)
		err = act(c.key)
	}
	return c.key, err
}

// change is find for an action whose result is stored.
func (r *Registry) change(c call, act func(eureka.Key) error) error {
	key, err := r.find(c, act)
	if err == nil {
		r.replica.Await(key)
	}
	return err
}

// dirty is the caller's stamp, or 0. Renewals come here, so it builds no map of the query.
func (c call) dirty() int64 {
	for pair := range strings.SplitSeq(c.r.URL.RawQuery, "&") {
		if digits, found := strings.CutPrefix(pair, "lastDirtyTimestamp="); found {
			if stamp, err := strconv.ParseInt(digits, 10, 64); err == nil {
				return stamp
			}
		}
	}
	return 0
}

func (r *Registry) renew(c call) error {
	key, err := r.find(c, func(key eureka.Key) error { return r.table.Renew(c.caller, key, c.dirty()) })
	if !errors.Is(err, table.ErrAhead) {
		return err
	}
	if !c.caller.Peer {
		return nil
	}
	stored, err := r.table.Instance(key)
	if err == nil {
		c.sendInstance(http.StatusConflict, stored)
	}
	return err
}

func (r *Registry) cancel(c call) error {
	return r.change(c, func(key eureka.Key) error { return r.table.Cancel(c.caller, key) })
}

type statusSetter func(table.Caller, eureka.Key, eureka.Status, int64) error

func (r *Registry) override(c call) error { return r.setStatus(c, r.table.Override, "") }

func (r *Registry) clearOverride(c call) error {
	return r.setStatus(c, r.table.ClearOverride, eureka.Unknown)
}

func (r *Registry) setStatus(c call, set statusSetter, absent eureka.Status) error {
	value := cmp.Or(c.r.URL.Query().Get("value"), string(absent))
	return r.change(c, func(key eureka.Key) error { return r.applyStatus(set, c.caller, key, value, c.dirty()) })
}

// applyStatus answers as Eureka does: an unknown instance is 404 whatever the value, and an unknown value is 500.
func (r *Registry) applyStatus(set statusSetter, caller table.Caller, key eureka.Key, value string, dirty int64) error {
	if status, known := eureka.ParseStatus(value); known {
		return set(caller, key, status, dirty)
	}
	if _, err := r.table.Instance(key); err != nil {
		return err
	}
	return refusal{http.StatusInternalServerError, "value must be UP, DOWN, STARTING, OUT_OF_SERVICE or UNKNOWN"}
}

func (r *Registry) mergeMetadata(c call) error {
	// A semicolon is plain text to Eureka, and an error to ParseQuery.
	query, err := url.ParseQuery(strings.ReplaceAll(c.r.URL.RawQuery, ";", "%3B"))
	if err != nil {
		return refusal{http.StatusBadRequest, "cannot read the query: " + err.Error()}
	}
	metadata := make(map[string]string, len(query))
	for key, values := range query {
		metadata[strings.ToValidUTF8(key, "\uFFFD")] = values[0]
	}
	return r.change(c, func(key eureka.Key) error { return r.table.MergeMetadata(c.caller, key, metadata) })
}
