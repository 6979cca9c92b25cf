package eureka

import (
	"bytes"
	"testing"
)

// What one client registers, every client must be able to read, in both formats.
func FuzzRegistration(f *testing.F) {
	f.Add(false, []byte(`{"instance":{"app":"a","hostName":"h","ipAddr":"1","port":{"$":"80","@enabled":true},"status":"DOWN","vipAddress":7,
		"dataCenterInfo":{"@class":"x","name":"Amazon","metadata":{"instance-id":"i"}},"metadata":{"a b":"<\u0001","@class":"c"},"leaseInfo":{"durationInSecs":5}}}`))
	f.Add(true, []byte(`<instance><app>a</app><hostName>h</hostName><ipAddr>1</ipAddr><port enabled="true">80</port>
		<dataCenterInfo><name>MyOwn</name></dataCenterInfo><metadata><k>&lt;v</k></metadata><actionType>ADDED</actionType></instance>`))
	f.Fuzz(func(t *testing.T, isXML bool, body []byte) {
		format := JSON
		if isXML {
			format = XML
		}
		in, err := ReadInstance(format, body)
		if err != nil || in.Refusal(in.App) != "" {
			return
		}
		for _, format := range []Format{JSON, XML} {
			w := Writer{Format: format}
			w.Document(in)
			again, err := ReadInstance(format, w.Bytes)
			if err != nil || again.ID != in.ID || again.App != in.App || again.Port != in.Port || again.Status != in.Status || again.Lease != in.Lease {
				t.Fatalf("%+v is written as %s, and read as %+v, %v", in, bytes.TrimSpace(w.Bytes), again, err)
			}
		}
	})
}
