package eureka

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode"
)

// Listing is the answer about all applications, a delta or a VIP.
type Listing struct {
	Version      Number            `json:"versions__delta" xml:"versions__delta"`
	Hash         string            `json:"apps__hashcode" xml:"apps__hashcode"`
	Applications List[Application] `json:"application" xml:"application"`
}

// Application is the instances of one name.
type Application struct {
	Name      string         `json:"name" xml:"name"`
	Instances List[Instance] `json:"instance" xml:"instance"`
}

// ReadInstance reads the body of a registration, or the answer about one instance.
func ReadInstance(format Format, body []byte) (*Instance, error) {
	return read[Instance](format, body, "instance")
}

// ReadListing reads a document of applications.
func ReadListing(format Format, body []byte) (*Listing, error) {
	return read[Listing](format, body, "applications")
}

func read[T any](format Format, body []byte, root string) (*T, error) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	value := new(T)
	if format == XML {
		return value, xml.Unmarshal(body, value)
	}
	var wrapper map[string]json.RawMessage
	if err := json.Unmarshal(body, &wrapper); err != nil {
		return nil, err
	}
	if wrapper[root] == nil {
		return nil, fmt.Errorf("the document has no %q", root)
	}
	return value, json.Unmarshal(wrapper[root], value)
}

// received is an instance as any client writes it. A pointer marks a field whose absence means something.
type received struct {
	ID         scalar  `json:"instanceId" xml:"instanceId"`
	HostName   scalar  `json:"hostName" xml:"hostName"`
	App        *scalar `json:"app" xml:"app"`
	AppGroup   scalar  `json:"appGroupName" xml:"appGroupName"`
	IPAddr     scalar  `json:"ipAddr" xml:"ipAddr"`
	SID        scalar  `json:"sid" xml:"sid"`
	Status     *scalar `json:"status" xml:"status"`
	Override   scalar  `json:"overriddenStatus" xml:"overriddenStatus"`
	Override2  scalar  `json:"overriddenstatus" xml:"overriddenstatus"`
	Port       port    `json:"port" xml:"port"`
	SecurePort port    `json:"securePort" xml:"securePort"`
	CountryID  *Number `json:"countryId" xml:"countryId"`
	DataCenter *struct {
		Class    string `json:"@class" xml:"-"`
		Name     string `json:"name" xml:"name"`
		Metadata pairs  `json:"metadata" xml:"metadata"`
	} `json:"dataCenterInfo" xml:"dataCenterInfo"`
	Lease struct {
		Renewal    Number `json:"renewalIntervalInSecs" xml:"renewalIntervalInSecs"`
		Duration   Number `json:"durationInSecs" xml:"durationInSecs"`
		Registered Number `json:"registrationTimestamp" xml:"registrationTimestamp"`
		Renewed    Number `json:"lastRenewalTimestamp" xml:"lastRenewalTimestamp"`
		Evicted    Number `json:"evictionTimestamp" xml:"evictionTimestamp"`
		ServiceUp  Number `json:"serviceUpTimestamp" xml:"serviceUpTimestamp"`
	} `json:"leaseInfo" xml:"leaseInfo"`
	Metadata             pairs  `json:"metadata" xml:"metadata"`
	HomePageURL          string `json:"homePageUrl" xml:"homePageUrl"`
	StatusPageURL        string `json:"statusPageUrl" xml:"statusPageUrl"`
	HealthCheckURL       string `json:"healthCheckUrl" xml:"healthCheckUrl"`
	SecureHealthCheckURL string `json:"secureHealthCheckUrl" xml:"secureHealthCheckUrl"`
	VIP                  scalar `json:"vipAddress" xml:"vipAddress"`
	SecureVIP            scalar `json:"secureVipAddress" xml:"secureVipAddress"`
	Coordinating         scalar `json:"isCoordinatingDiscoveryServer" xml:"isCoordinatingDiscoveryServer"`
	Updated              Number `json:"lastUpdatedTimestamp" xml:"lastUpdatedTimestamp"`
	Dirty                Number `json:"lastDirtyTimestamp" xml:"lastDirtyTimestamp"`
	Action               Action `json:"actionType" xml:"actionType"`
	ASG                  scalar `json:"asgName" xml:"asgName"`
}

type port struct {
	Number  Number `json:"$" xml:",chardata"`
	Enabled scalar `json:"@enabled" xml:"enabled,attr"`
}

func defaultPorts() received {
	return received{Port: port{7001, "true"}, SecurePort: port{7002, "false"}}
}

// UnmarshalJSON reads a record with no wrapper.
func (in *Instance) UnmarshalJSON(data []byte) error {
	r := defaultPorts()
	if err := json.Unmarshal(data, &r); err != nil {
		return err
	}
	if center := r.DataCenter; center != nil && center.Name != "" && center.Class == "" {
		return errors.New("dataCenterInfo has no @class")
	}
	// Older Spring clients on one host tell themselves apart only here.
	if id := r.Metadata["instanceId"]; r.ID == "" && id != "" {
		if r.ID = scalar(id); !strings.HasPrefix(id, string(r.HostName)) {
			r.ID = r.HostName + ":" + r.ID
		}
	}
	return r.fill(in)
}

// UnmarshalXML reads an instance element.
func (in *Instance) UnmarshalXML(d *xml.Decoder, start xml.StartElement) error {
	r := defaultPorts()
	if err := d.DecodeElement(&r, &start); err != nil {
		return err
	}
	return r.fill(in)
}

func (r *received) fill(in *Instance) error {
	if r.App == nil {
		return errors.New("the instance has no app")
	}
	country := *cmp.Or(r.CountryID, new(Number(1)))
	// A number that overflows a reader's field would spoil the listing for everybody.
	if min(r.Port.Number, r.SecurePort.Number) < 0 || max(r.Port.Number, r.SecurePort.Number) > math.MaxUint16 {
		return errors.New("a port is not from 0 to 65535")
	}
	if country < math.MinInt32 || max(country, r.Lease.Renewal, r.Lease.Duration) > math.MaxInt32 {
		return errors.New("countryId or a lease's period does not fit in 32 bits")
	}
	*in = Instance{
		App: strings.ToUpper(string(*r.App)), ID: string(r.ID), HostName: string(r.HostName), IPAddr: string(r.IPAddr),
		Port:       Port{uint16(r.Port.Number), r.Port.Enabled.isTrue()},
		SecurePort: Port{uint16(r.SecurePort.Number), r.SecurePort.Enabled.isTrue()},
		VIP:        string(r.VIP), SecureVIP: string(r.SecureVIP), Status: Up, Metadata: r.Metadata,
		Lease: Lease{
			RenewalSeconds:  cmp.Or(int32(max(r.Lease.Renewal, 0)), DefaultRenewalSeconds),
			DurationSeconds: cmp.Or(int32(max(r.Lease.Duration, 0)), DefaultLeaseSeconds),
			Registered:      int64(r.Lease.Registered), Renewed: int64(r.Lease.Renewed),
			Evicted: int64(r.Lease.Evicted), ServiceUp: int64(r.Lease.ServiceUp),
		},
		HomePageURL: r.HomePageURL, StatusPageURL: r.StatusPageURL,
		HealthCheckURL: r.HealthCheckURL, SecureHealthCheckURL: r.SecureHealthCheckURL,
		AppGroup: strings.ToUpper(string(r.AppGroup)), ASG: string(r.ASG), CountryID: int32(country),
		Coordinating: r.Coordinating.isTrue(), Dirty: int64(r.Dirty), Updated: int64(r.Updated), Action: r.Action,
	}
	if r.Status != nil {
		in.Status, _ = ParseStatus(string(*r.Status))
	}
	in.Override, _ = ParseStatus(string(cmp.Or(r.Override, r.Override2)))
	if r.SID != "na" && r.SID != "unknown" {
		in.SID = string(r.SID)
	}
	if center := r.DataCenter; center != nil {
		in.DataCenter = &DataCenter{Name: center.Name}
		switch center.Name {
		case Amazon:
			in.DataCenter.Metadata = center.Metadata
			in.ID = cmp.Or(in.ID, center.Metadata["instance-id"])
		case MyOwn, Netflix, "":
		default:
			return fmt.Errorf("the data centre %.40q is not MyOwn, Amazon or Netflix", center.Name)
		}
	}
	in.ID = cmp.Or(in.ID, in.HostName)
	return nil
}

// maxVIPs bounds the lists that one instance can be in.
const maxVIPs = 200

// Refusal says why a registration under an app's name is refused, in Eureka's words, or "" if it is not.
func (in *Instance) Refusal(app string) string {
	blank := func(text string) bool { return strings.TrimSpace(text) == "" }
	switch {
	case blank(in.ID):
		return "Missing instanceId"
	case blank(in.HostName):
		return "Missing hostname"
	case blank(in.IPAddr):
		return "Missing ip address"
	case blank(in.App):
		return "Missing appName"
	case in.App != app:
		return "Mismatched appName, expecting " + app + " but was " + in.App
	case in.DataCenter == nil:
		return "Missing dataCenterInfo"
	case in.DataCenter.Name == "":
		return "Missing dataCenterInfo Name"
	case strings.ContainsFunc(in.App+in.ID, func(r rune) bool { return unicode.IsControl(r) || r == 0xFFFE || r == 0xFFFF }):
		return "Control character in appName or instanceId" // XML cannot carry it, so two instances could look like one
	case strings.Count(in.VIP, ",")+strings.Count(in.SecureVIP, ",") > maxVIPs:
		return fmt.Sprintf("More than %d VIP addresses", maxVIPs)
	}
	return ""
}
