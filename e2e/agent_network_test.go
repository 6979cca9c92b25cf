package e2e

import (
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"dea/internal/protocol"
	"dea/internal/testbed"
)

func TestAnInstanceReachesTheRouterAndNoOtherPartOfThePlatform(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		testbed.StartDaemon(t, "router", "--nats", a.NATS, "--http", "127.0.0.1:8080")
		blog, order := a.Run(a.Order("blog", nil)), a.Order("shop", nil)
		order.Egress = []protocol.EgressRule{{Protocol: "tcp", Destination: "127.0.0.1", Ports: "1-8079,8081-65535"}}
		shop := a.Run(order)
		const viaRouter = `exec 3<>/dev/tcp/host.dea.internal/8080 && printf 'GET / HTTP/1.0\r\nHost: blog.localhost\r\n\r\n' >&3 && head -1 <&3`
		testbed.Eventually(t, func() error {
			if answer := inside(t, shop, viaRouter); !strings.Contains(answer, "200") {
				return fmt.Errorf("through the router: %q", answer)
			}
			return nil
		})

		found := a.Find(protocol.FindDroplet{Filter: appFilter("blog"), Path: new("")})[0]
		component := testbed.Collect[protocol.Component](a, protocol.SubjectComponentDiscover, nil)[0]
		connect := func(server string) string {
			parsed, err := url.Parse(server)
			testbed.Must(t, err)
			return inside(t, shop, "exec 3<>/dev/tcp/host.dea.internal/"+parsed.Port()+" && echo open")
		}
		wantEqual(t, "a server that the rule opens", connect(order.DropletURL), "open")
		for _, server := range []string{a.NATS, found.FileURI, found.FileURIv2, "http://" + component.Host, urlOf(blog)} {
			if answer := connect(server); !strings.Contains(answer, "Connection refused") {
				t.Errorf("%.40s: %q", server, answer)
			}
		}

		a.End(syscall.SIGKILL)
		wantEqual(t, "through the router, with the agent down", inside(t, shop, viaRouter), "HTTP/1.0 200 OK")
		a.Boot()
	})
}

func TestARequestNeverReachesAnotherAppAfterAnUnannouncedDeath(t *testing.T) {
	withAgent(t, "", func(t *testing.T, a *testbed.Agent) {
		testbed.StartDaemon(t, "router", "--nats", a.NATS, "--http", "127.0.0.1:8080")
		order := a.Order("shop", nil)
		healthy := testbed.Page(t, urlOf(a.Run(order)), "")
		order.Index = new(1)
		dead := a.Run(order)
		a.Bus.Send(protocol.SubjectStop, protocol.Filter{App: "shop", Indices: []int{1}})
		awaitCount(t, a, "shop", 1)
		a.Bus.Send(protocol.SubjectRegister, dead) // as a router that missed the unregister has it
		other := a.Order("blog", nil)
		for index := range 6 {
			if other.Index = &index; a.Run(other).Port == dead.Port {
				t.Fatalf("port %d went to another app", dead.Port)
			}
			wantEqual(t, "who answers for shop", testbed.Page(t, "http://shop.localhost:8080/", ""), healthy)
		}
	})
}
