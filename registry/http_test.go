package registry_test

import (
	"encoding/base64"
	"regexp"
	"strings"
	"testing"

	"dea/internal/testbed"
	"dea/registry"
)

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in %s", part, text)
		}
	}
}

func TestListingsHaveEurekasShape(t *testing.T) {
	s := start(t, startStore(t))
	contains(t, s.want(200, "GET", "/apps", ""), `{"applications":{"versions__delta":"1","apps__hashcode":"","application":[]}}`)
	s.register("cart", "n7:cart", `"port":{"$":"8300","@enabled":true},"leaseInfo":{"durationInSecs":"0"},"sid":"na","new":[{}],"asgName":null,`+
		`"metadata":{"@class":"x","a_b":7},"lastDirtyTimestamp":5,`)
	read := func(path string, headers ...string) string {
		return regexp.MustCompile(`\d{13}`).ReplaceAllString(s.want(200, "GET", path, "", headers...), "T")
	}
	contains(t, read("/v2/apps/"), `{"applications":{"versions__delta":"1","apps__hashcode":"UP_1_","application":[{"name":"CART","instance":[{`+
		`"instanceId":"n7:cart","hostName":"n7.test","app":"CART","ipAddr":"10.4.1.7","status":"UP","overriddenStatus":"UNKNOWN",`+
		`"port":{"$":8300,"@enabled":"true"},"securePort":{"$":7002,"@enabled":"false"},"countryId":1,`+
		`"dataCenterInfo":{"@class":"com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo","name":"MyOwn"},`+
		`"leaseInfo":{"renewalIntervalInSecs":30,"durationInSecs":90,"registrationTimestamp":T,"lastRenewalTimestamp":T,"evictionTimestamp":0,`+
		`"serviceUpTimestamp":T},"metadata":{"a_b":"7"},"isCoordinatingDiscoveryServer":"false","lastUpdatedTimestamp":"T",`+
		`"lastDirtyTimestamp":"5","actionType":"ADDED"}]}]}}`)
	contains(t, read("//apps", "Accept", "*/*"), `<apps__hashcode>UP_1_</apps__hashcode><application><name>CART</name><instance><instanceId>`,
		`<overriddenstatus>UNKNOWN</overriddenstatus><port enabled="true">8300</port>`, `<dataCenterInfo class="com.`, `<metadata><a__b>7</a__b></metadata>`)
	contains(t, read("/instances/n7%3Acart"), `{"instance":{"instanceId":"n7:cart"`)
	contains(t, read("/apps/Cart"), `{"application":{"name":"CART","instance":[{`)
	contains(t, read("/vips/none"), `"versions__delta":"-1","apps__hashcode":"","application":[]`)
	contains(t, read("/apps/delta", "Accept-Encoding", "deflate, gzip")[:2], "\x1f\x8b")
	contains(t, read("/apps", "Accept-Encoding", "gzip;q=0"), "CART")
	if compact := read("/apps", "X-Eureka-Accept", "compact"); strings.Contains(compact, "leaseInfo") || !strings.Contains(compact, "n7:cart") {
		t.Errorf("compact: %s", compact)
	}
}

func TestRefusals(t *testing.T) {
	s := start(t, startStore(t))
	good := record("cart", "a", "")
	for body, want := range map[string]string{
		`{"instance":{"app":"cart"}}`:                             "Missing instanceId",
		`{"instance":{"app":"cart","instanceId":"a"}}`:            "Missing hostname",
		`{"instance":{"app":"cart","hostName":"h"}}`:              "Missing ip address",
		`{"instance":{"app":"cart","hostName":"h","ipAddr":"i"}}`: "Missing dataCenterInfo",
		record("", "a", ""):                                       "Missing appName",
		record("pay", "a", ""):                                    "Mismatched appName, expecting CART but was PAY",
		strings.Replace(good, "MyOwn", "", 1):                     "Missing dataCenterInfo Name",
		record("cart", "a\n", ""):                                 "Control character in appName or instanceId",
		record("cart", "a", `"port":{"$":70000},`):                `{"error":"cannot parse request body"}`,
		`{"instance":{}}`:                                         `{"error":"cannot parse request body"}`,
	} {
		if got := s.want(400, "POST", "/apps/cart", body); got != want {
			t.Errorf("%s: got %q, want %q", body, got, want)
		}
	}
	contains(t, s.want(400, "POST", "/apps/cart", "<", "Content-Type", "text/xml"), "<error><message>")
	// It asks first, as curl does: otherwise the refusal and the closed connection race the body.
	s.want(413, "POST", "/apps/cart", good+strings.Repeat(" ", 1<<20+1-len(good)), "Expect", "100-continue")
	s.want(415, "POST", "/apps/cart", good, "Content-Type", "text/plain; x=json")
	for _, wrong := range []string{"Bearer ", "Bearer x", "Basic " + base64.StdEncoding.EncodeToString([]byte("eureka:x"))} {
		s.want(401, "POST", "/apps/cart", good, "Authorization", wrong)
	}
	(&server{t: t, url: strings.Replace(s.url, "eureka:"+password+"@", "", 1)}).want(401, "GET", "/apps", "")
	s.lists("/apps", "")
	s.want(204, "POST", "/apps/cart", "\uFEFF"+good, "Authorization", "Bearer "+password, "Content-Type", "application/json; charset=utf-8")
	s.want(400, "PUT", "/asg/x/status?value=ENABLED", "")
	s.want(405, "DELETE", "/apps", "")
	s.want(500, "PUT", "/apps/cart/a/status?value=NO", "")
	for _, path := range []string{"/apps/cart/b", "/apps/cart/b/status?value=UP", "/apps/cart/b/metadata?k=v"} {
		if body := s.want(404, "PUT", path, ""); body != "" {
			t.Errorf("%s: the 404 has the body %q", path, body)
		}
	}
	s.register("cart", "a b/c", "")
	s.want(200, "PUT", "/apps/cart/a+b%2Fc", "")
}

func TestStampsAndOverrides(t *testing.T) {
	s := start(t, startStore(t))
	const a = "/apps/cart/a"
	s.register("cart", "a", `"lastDirtyTimestamp":"20","status":"STARTING",`)
	s.register("cart", "a", `"lastDirtyTimestamp":"10","status":"UP",`)
	s.want(200, "PUT", a+"?status=UP&lastDirtyTimestamp=10", "")
	s.lists("/apps", "CART/a=STARTING")
	s.want(404, "PUT", a+"?lastDirtyTimestamp=30", "")
	contains(t, s.want(409, "PUT", a+"?lastDirtyTimestamp=10", "", "x-netflix-discovery-replication", "true"), `"lastDirtyTimestamp":"20"`)
	s.register("cart", "a", `"status":"UP",`)
	s.register("cart", "a", `"status":"OUT_OF_SERVICE",`)
	s.want(200, "PUT", a+"/status?value=UP", "")
	contains(t, s.want(200, "GET", "/serverinfo/statusoverrides", ""), "{}")

	s.want(200, "PUT", a+"/status?value=OUT_OF_SERVICE", "")
	s.register("pay", "a", "")
	s.register("cart", "a", `"status":"DOWN",`)
	s.lists("/apps", "CART/a=DOWN PAY/a=UP")
	s.register("cart", "a", `"status":"UP",`)
	s.lists("/apps", "CART/a=OUT_OF_SERVICE PAY/a=UP")
	contains(t, s.want(200, "GET", "/serverinfo/statusoverrides", ""), `{"a":"OUT_OF_SERVICE"}`)
	s.want(200, "DELETE", a+"/status", "")
	s.want(404, "PUT", a, "")
	s.register("cart", "a", "")
	s.lists("/apps", "CART/a=UP PAY/a=UP")
}

func TestEurekaCanFeedIt(t *testing.T) {
	s := start(t, startStore(t))
	info := strings.TrimSuffix(strings.TrimPrefix(record("cart", "a", `"lastDirtyTimestamp":"20",`), `{"instance":`), "}")
	item := func(action, more string) string {
		return `{"appName":"CART","id":"a","action":"` + action + `"` + more + `}`
	}
	answer := s.want(200, "POST", "/peerreplication/batch/", `{"replicationList":[`+strings.Join([]string{
		item("Heartbeat", ""), item("Register", `,"instanceInfo":{}`), item("Register", `,"instanceInfo":`+info), item("Cancel", ""),
		item("Register", `,"instanceInfo":`+info), item("StatusUpdate", `,"status":"DOWN"`), item("DeleteStatusOverride", `,"status":"STARTING"`),
		item("Heartbeat", `,"lastDirtyTimestamp":10`),
	}, ",")+`]}`)
	contains(t, answer, `{"responseList":[{"statusCode":404},{"statusCode":400},`+strings.Repeat(`{"statusCode":200},`, 5)+
		`{"statusCode":409,"responseEntity":{"instanceId":"a"`)
	s.lists("/apps", "CART/a=STARTING")
}

func TestPageKeepsTextAsText(t *testing.T) {
	s := start(t, startStore(t))
	s.register(`"><I>`, "<script>", `"metadata":{"<k>":"<v>"},`)
	page := s.want(200, "GET", "/", "") + s.want(200, "GET", "?app=%22%3E%3CI%3E", "")
	contains(t, page, `href="?app=%22%3E%3CI%3E">&#34;&gt;&lt;I&gt;<`, "&lt;script&gt;", "&lt;k&gt;=&lt;v&gt;")
	if regexp.MustCompile(`<(script|I|k|v)>`).MatchString(page) {
		t.Errorf("markup got through: %s", page)
	}
}

func TestRemoteRegions(t *testing.T) {
	west := start(t, startStore(t))
	west.register("cart", "w", "")
	west.register("cart", "both", `"status":"DOWN",`)
	s := launch(t, registry.Config{Store: testbed.Connect(t, startStore(t)), Regions: map[string][]string{"west": {west.url}}})
	s.register("cart", "both", "")
	s.comesToAnswer("/apps?regions=west", "UP_2_")
	s.lists("/apps?regions=nowhere", "CART/both=UP")
	s.want(200, "DELETE", "/apps/cart/both", "")
	s.lists("/apps?regions=WEST,nowhere", "CART/both=DOWN CART/w=UP")
	contains(t, s.want(200, "GET", "/apps/delta?regions=west", ""), "DOWN_1_UP_1_")
}
