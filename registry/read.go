package registry

import (
	"encoding/xml"
	"net/http"
	"strconv"
	"strings"
	"time"

	"dea/registry/eureka"
	"dea/registry/internal/listing"
	"dea/registry/internal/table"
)

// sendLimit frees the pages that a reader who has stalled still holds.
const sendLimit = 5 * time.Minute

// checkWarm refuses with 403, which has clients keep what they have.
func (r *Registry) checkWarm() error {
	if !r.warm.Load() {
		return refusal{http.StatusForbidden, "the registry is still loading; try again in a moment"}
	}
	return nil
}

func (c call) shape() listing.Shape {
	return listing.Shape{Format: c.format(), Compact: c.headerHas("X-Eureka-Accept", "compact"), Gzip: c.acceptsGzip()}
}

func (c call) acceptsGzip() bool {
	for coding := range strings.SplitSeq(strings.ToLower(strings.Join(c.r.Header["Accept-Encoding"], ",")), ",") {
		if strings.Contains(coding, "gzip") {
			_, weight, _ := strings.Cut(coding, "q=")
			quality, err := strconv.ParseFloat(strings.TrimSpace(weight), 64)
			return err != nil || quality > 0
		}
	}
	return false
}

func (c call) send(shape listing.Shape, document listing.Document) error {
	if err := http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(sendLimit)); err != nil {
		return err
	}
	body, header := document.Body(), c.w.Header()
	c.setType(shape.Format.ContentType())
	header.Set("Content-Length", strconv.Itoa(body.Size))
	header.Set("Vary", "Accept, Accept-Encoding, X-Eureka-Accept")
	if shape.Gzip {
		header.Set("Content-Encoding", "gzip")
	}
	_ = body.Send(c.w) // a caller that has gone needs no answer
	return nil
}

func (r *Registry) serveAll(c call) error   { return r.serveListing(c, false) }
func (r *Registry) serveDelta(c call) error { return r.serveListing(c, true) }

func (r *Registry) serveListing(c call, delta bool) error {
	if err := r.checkWarm(); err != nil {
		return err
	}
	var regions []string
	for name := range strings.SplitSeq(strings.ToLower(c.r.URL.Query().Get("regions")), ",") {
		if remote := r.regions[name]; remote != nil {
			if !remote.copied.Load() && time.Since(r.began) < warmUpLimit {
				return refusal{http.StatusForbidden, "the region " + name + " has not been copied yet; try again in a moment"}
			}
			regions = append(regions, name)
		}
	}
	shape := c.shape()
	return c.send(shape, r.table.Listing(regions, delta, shape))
}

// narrowShape is never compressed. Eureka's is not, so a client may ask for gzip and not expect it.
func (c call) narrowShape() listing.Shape {
	shape := c.shape()
	shape.Gzip = false
	return shape
}

func (r *Registry) serveApplication(c call) error {
	if err := r.checkWarm(); err != nil {
		return err
	}
	shape := c.narrowShape()
	document, found := r.table.Application(c.key.App, shape)
	if !found {
		return table.ErrUnknown
	}
	return c.send(shape, document)
}

func (r *Registry) serveVIP(c call) error       { return r.serveVirtual(c, false) }
func (r *Registry) serveSecureVIP(c call) error { return r.serveVirtual(c, true) }

func (r *Registry) serveVirtual(c call, secure bool) error {
	if err := r.checkWarm(); err != nil {
		return err
	}
	shape := c.narrowShape()
	return c.send(shape, r.table.VIP(c.vip, secure, shape))
}

func (r *Registry) serveInstance(c call) error {
	var in *eureka.Instance
	_, err := r.find(c, func(key eureka.Key) (err error) {
		in, err = r.table.Instance(key)
		return err
	})
	if err == nil {
		c.sendInstance(http.StatusOK, in)
	}
	return err
}

func (c call) sendInstance(status int, in *eureka.Instance) {
	w := eureka.Writer{Format: c.format()}
	w.Document(in)
	c.answer(status, w.Format.ContentType(), w.Bytes)
}

func (r *Registry) serveOverrides(c call) error {
	return c.encode(http.StatusOK, eureka.JSON, r.table.Overrides())
}

type status struct {
	XMLName          xml.Name `json:"-" xml:"status"`
	Ready            bool     `json:"ready" xml:"ready"`
	CutOff           bool     `json:"cutOff" xml:"cutOff"`
	SelfPreservation bool     `json:"selfPreservation" xml:"selfPreservation"`
	Applications     int      `json:"applications" xml:"applications"`
	Instances        int      `json:"instances" xml:"instances"`
	UptimeSeconds    int64    `json:"uptimeSeconds" xml:"uptimeSeconds"`
}

func (r *Registry) serveStatus(c call) error {
	summary := r.table.Summary()
	return c.encode(http.StatusOK, c.format(), status{
		Ready: r.warm.Load(), CutOff: r.replica.CutOff(), SelfPreservation: summary.Preserving,
		Applications: len(summary.Apps), Instances: summary.Instances, UptimeSeconds: int64(time.Since(r.began).Seconds()),
	})
}
