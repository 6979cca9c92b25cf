package registry_test

import (
	"testing"

	"github.com/hudl/fargo"
	"github.com/op/go-logging"

	"dea/internal/testbed"
)

func TestFargo(t *testing.T) {
	logging.SetLevel(logging.CRITICAL, "fargo")
	for name, c := range map[string]struct {
		json bool
		base string
	}{"XML": {false, "/"}, "JSON": {true, "/v2"}} {
		t.Run(name, func(t *testing.T) {
			s := start(t, startStore(t))
			conn := fargo.NewConn(s.url + c.base)
			conn.UseJson = c.json
			s.register("odd", "o1", `"metadata":{"a b":"1","x:y":"2","<":"3","":"4","9":"5","é":"\u0000","😀":"6"},`)

			in := &fargo.Instance{
				HostName: "n7.test", App: "cart", IPAddr: "10.4.1.7", VipAddress: "cart,shop", SecureVipAddress: "safe", Status: fargo.UP,
				Port: 8300, PortEnabled: true, DataCenterInfo: fargo.DataCenterInfo{Name: fargo.MyOwn},
			}
			const text = `<b>&"]]>`
			in.SetMetadataString("note", text)
			testbed.Must(t, conn.RegisterInstance(in))
			if in.InstanceId != "n7.test" || in.App != "CART" || in.LeaseInfo.DurationInSecs != 90 || in.LeaseInfo.RegistrationTimestamp == 0 {
				t.Fatalf("read back %+v", in)
			}
			testbed.Must(t, conn.RegisterInstance(&fargo.Instance{
				HostName: "aws.test", App: "pay", IPAddr: "10.4.1.8", Status: fargo.STARTING,
				DataCenterInfo: fargo.DataCenterInfo{Name: fargo.Amazon, Metadata: fargo.AmazonMetadataType{InstanceID: "i-123"}},
			}))
			testbed.Must(t, conn.HeartBeatInstance(in))
			testbed.Must(t, conn.AddMetadataString(in, "zone", "a"))
			testbed.Must(t, conn.UpdateInstanceStatus(in, fargo.OUTOFSERVICE))

			apps, err := conn.GetApps()
			testbed.Must(t, err)
			if len(apps) != 3 || apps["PAY"].Instances[0].InstanceId != "i-123" || apps["PAY"].Instances[0].DataCenterInfo.Metadata.InstanceID != "i-123" {
				t.Fatalf("listed %+v", apps)
			}
			app, err := conn.GetApp("cart")
			testbed.Must(t, err)
			got := app.Instances[0]
			note, _ := got.Metadata.GetString("note")
			zone, _ := got.Metadata.GetString("zone")
			if got.Status != fargo.OUTOFSERVICE || got.Port != 8300 || !got.PortEnabled || got.SecurePortEnabled || note != text || zone != "a" {
				t.Fatalf("got %+v with note %q and zone %q", got, note, zone)
			}
			for _, vip := range []struct {
				name   string
				secure bool
				count  int
			}{{"shop", false, 1}, {"safe", true, 1}, {"safe", false, 0}, {"CART", false, 0}} {
				if found, err := conn.GetInstancesByVIPAddress(vip.name, vip.secure); err != nil || len(found) != vip.count {
					t.Errorf("%+v: %d instances, %v", vip, len(found), err)
				}
			}

			testbed.Must(t, conn.DeregisterInstance(in))
			if status, _ := fargo.HTTPResponseStatusCode(conn.HeartBeatInstance(in)); status != 404 {
				t.Errorf("a renewal after the cancel got %d", status)
			}
			if _, err := conn.GetApp("cart"); err == nil {
				t.Error("an app with no instance is found")
			}
		})
	}
}
