package eureka

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/segmentio/encoding/json"
)

// Format is JSON or XML.
type Format uint8

// The two formats.
const (
	JSON Format = iota
	XML
)

// ContentType is the format's media type.
func (f Format) ContentType() string { return f.pick("application/json", "application/xml") }

func (f Format) pick(inJSON, inXML string) string {
	if f == JSON {
		return inJSON
	}
	return inXML
}

const (
	classKey        = "@class"
	emptyMapClass   = "java.util.Collections$EmptyMap"
	ownCenterClass  = "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo"
	amazonInfoClass = "com.netflix.appinfo.AmazonInfo"
)

// Writer appends documents, or parts of them, to Bytes. It is written out by hand because clients need an exact
// shape, which differs between the formats, and because a listing repeats it for every instance.
type Writer struct {
	Format  Format
	Compact bool // leaves out the lease, metadata, URLs, override and dirty timestamp
	Bytes   []byte
}

// Document writes the body of a registration, or the answer about one instance.
func (w *Writer) Document(in *Instance) {
	w.raw(w.Format.pick(`{"instance":`, ""))
	w.instance(in)
	w.raw(w.Format.pick("}", ""))
}

// MarshalJSON writes the record with no wrapper.
func (in Instance) MarshalJSON() ([]byte, error) {
	w := Writer{Bytes: make([]byte, 0, 1024)}
	w.instance(&in)
	return w.Bytes, nil
}

// OpenListing begins a document of applications. Next adds to it, and CloseListing ends it.
func (w *Writer) OpenListing(version int64, hash string) {
	w.raw(w.Format.pick(`{"applications":{`, "<applications>"))
	w.quotedNumber("versions__delta", version)
	w.text("apps__hashcode", hash)
	w.raw(w.Format.pick(`,"application":[`, ""))
}

// CloseListing ends a document of applications.
func (w *Writer) CloseListing(empty bool) {
	if !empty {
		w.closeApplication()
	}
	w.raw(w.Format.pick("]}}", "</applications>"))
}

// OpenSingle begins a document of one application. Next adds to it, and CloseSingle ends it.
func (w *Writer) OpenSingle() { w.raw(w.Format.pick(`{"application":`, "")) }

// CloseSingle ends a document of one application.
func (w *Writer) CloseSingle() {
	w.closeApplication()
	w.raw(w.Format.pick("}", ""))
}

// Next writes an instance that follows one of the named app, or is the first if that is "".
func (w *Writer) Next(after string, in *Instance) {
	if after != "" {
		if after != in.App {
			w.closeApplication()
		}
		w.raw(w.Format.pick(",", ""))
	}
	if after != in.App {
		w.raw(w.Format.pick("{", "<application>"))
		w.text("name", in.App)
		w.raw(w.Format.pick(`,"instance":[`, ""))
	}
	w.instance(in)
}

func (w *Writer) closeApplication() { w.raw(w.Format.pick("]}", "</application>")) }

func (w *Writer) instance(in *Instance) {
	w.raw(w.Format.pick("{", "<instance>"))
	w.optional("instanceId", in.ID)
	w.text("hostName", in.HostName)
	w.text("app", in.App)
	w.optional("appGroupName", in.AppGroup)
	w.text("ipAddr", in.IPAddr)
	w.optional("sid", in.SID)
	w.text("status", string(cmp.Or(in.Status, Up)))
	if !w.Compact {
		w.text(w.Format.pick("overriddenStatus", "overriddenstatus"), string(cmp.Or(in.Override, Unknown)))
	}
	w.port("port", in.Port)
	w.port("securePort", in.SecurePort)
	w.number("countryId", int64(in.CountryID))
	w.dataCenter(in.DataCenter)
	if !w.Compact {
		w.lease(in.Lease)
		w.metadata(in.Metadata)
		w.optional("homePageUrl", in.HomePageURL)
		w.optional("statusPageUrl", in.StatusPageURL)
		w.optional("healthCheckUrl", in.HealthCheckURL)
		w.optional("secureHealthCheckUrl", in.SecureHealthCheckURL)
	}
	w.optional("vipAddress", in.VIP)
	w.optional("secureVipAddress", in.SecureVIP)
	w.text("isCoordinatingDiscoveryServer", strconv.FormatBool(in.Coordinating))
	w.quotedNumber("lastUpdatedTimestamp", in.Updated)
	if !w.Compact {
		w.quotedNumber("lastDirtyTimestamp", in.Dirty)
	}
	w.optional("actionType", string(in.Action))
	w.optional("asgName", in.ASG)
	w.closeObject("instance")
}

func (w *Writer) port(name string, port Port) {
	enabled := strconv.FormatBool(port.Enabled)
	if w.Format == XML {
		w.raw("<", name, ` enabled="`, enabled, `">`)
		w.Bytes = strconv.AppendUint(w.Bytes, uint64(port.Number), 10)
	} else {
		w.openObject(name, "")
		w.number("$", int64(port.Number))
		w.text("@enabled", enabled)
	}
	w.closeObject(name)
}

func (w *Writer) dataCenter(center *DataCenter) {
	name, class := MyOwn, ownCenterClass
	if center != nil {
		name = center.Name
	}
	if name == Amazon {
		class = amazonInfoClass
	}
	w.openObject("dataCenterInfo", class)
	w.text("name", name)
	if name == Amazon {
		w.openObject("metadata", "")
		w.pairs(w.keys(center.Metadata, nil), center.Metadata)
		w.closeObject("metadata")
	}
	w.closeObject("dataCenterInfo")
}

func (w *Writer) lease(lease Lease) {
	w.openObject("leaseInfo", "")
	w.number("renewalIntervalInSecs", int64(lease.RenewalSeconds))
	w.number("durationInSecs", int64(lease.DurationSeconds))
	w.number("registrationTimestamp", lease.Registered)
	w.number("lastRenewalTimestamp", lease.Renewed)
	w.number("evictionTimestamp", lease.Evicted)
	w.number("serviceUpTimestamp", lease.ServiceUp)
	w.closeObject("leaseInfo")
}

func (w *Writer) metadata(metadata map[string]string) {
	keys := w.keys(metadata, make([]string, 0, 8))
	switch {
	case len(keys) > 0:
		w.openObject("metadata", "")
		w.pairs(keys, metadata)
		w.closeObject("metadata")
	case w.Format == XML:
		w.raw(`<metadata class="` + emptyMapClass + `"/>`)
	default:
		w.openObject("metadata", emptyMapClass)
		w.closeObject("metadata")
	}
}

// keys leaves out those that would spoil the document: Java takes the class key for a type to load, and in XML a key
// becomes an element's name.
func (w *Writer) keys(metadata map[string]string, keys []string) []string {
	for key := range metadata {
		if key != classKey && (w.Format == JSON || isXMLName(key)) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (w *Writer) pairs(keys []string, metadata map[string]string) {
	for _, key := range keys {
		if w.Format == XML {
			w.text(strings.ReplaceAll(key, "_", "__"), metadata[key])
		} else {
			w.separate()
			w.escaped(key)
			w.raw(":")
			w.escaped(metadata[key])
		}
	}
}

// isXMLName refuses colons too, since a prefix with no namespace stops some parsers.
func isXMLName(key string) bool {
	ascii := true
	for i, c := range []byte(key) {
		switch {
		case c >= utf8.RuneSelf:
			ascii = false
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', c == '_':
		case i > 0 && ('0' <= c && c <= '9' || c == '-' || c == '.'):
		default:
			return false
		}
	}
	if ascii {
		return key != ""
	}
	_, err := xml.NewDecoder(strings.NewReader("<" + key + ">")).RawToken()
	return err == nil
}

func (w *Writer) raw(parts ...string) {
	for _, part := range parts {
		w.Bytes = append(w.Bytes, part...)
	}
}

func (w *Writer) escaped(text string) {
	if w.Format == JSON {
		w.Bytes = json.AppendEscape(w.Bytes, text, 0)
		return
	}
	buffer := bytes.NewBuffer(w.Bytes)
	_ = xml.EscapeText(buffer, []byte(text)) // a buffer takes every write
	w.Bytes = buffer.Bytes()
}

func (w *Writer) separate() {
	if w.Bytes[len(w.Bytes)-1] != '{' {
		w.raw(",")
	}
}

func (w *Writer) open(name string) {
	if w.Format == XML {
		w.raw("<", name, ">")
	} else {
		w.separate()
		w.raw(`"`, name, `":`)
	}
}

func (w *Writer) close(name string) {
	if w.Format == XML {
		w.raw("</", name, ">")
	}
}

func (w *Writer) openObject(name, class string) {
	if w.Format == XML && class != "" {
		w.raw("<", name, ` class="`, class, `">`)
		return
	}
	w.open(name)
	w.raw(w.Format.pick("{", ""))
	w.optional(classKey, class)
}

func (w *Writer) closeObject(name string) {
	w.raw(w.Format.pick("}", ""))
	w.close(name)
}

func (w *Writer) text(name, value string) {
	w.open(name)
	w.escaped(value)
	w.close(name)
}

func (w *Writer) optional(name, value string) {
	if value != "" {
		w.text(name, value)
	}
}

func (w *Writer) number(name string, value int64) {
	w.open(name)
	w.Bytes = strconv.AppendInt(w.Bytes, value, 10)
	w.close(name)
}

func (w *Writer) quotedNumber(name string, value int64) {
	quote := w.Format.pick(`"`, "")
	w.open(name)
	w.raw(quote)
	w.Bytes = strconv.AppendInt(w.Bytes, value, 10)
	w.raw(quote)
	w.close(name)
}
