package dashboard

import (
	"net/url"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"dea/internal/testbed"
)

// markup makes an element of its own wherever it is not kept as text.
const markup = `<img id=injected src=x onerror=alert(1)>`

func TestDashboard(t *testing.T) {
	t.Parallel()
	testbed.Isolated(t, func(t *testing.T) {
		cert, key := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
		testbed.WriteCertificate(t, cert, key, "api.localhost")
		p := testbed.StartPlatform(t, "", "--https", "127.0.0.1:8443", "--tls-cert", cert, "--tls-key", key)
		b := startBrowser(t)

		link := strings.TrimSpace(p.Dea("dashboard"))
		b.open(link)
		b.shows("No apps yet", "dea push", "admin")
		b.comesTrue(`!location.href.includes("ticket") && document.cookie === ""`)
		b.photograph("empty")
		policy := run(b, chromedp.Evaluate[string](`fetch("/").then((r) => r.headers.get("Content-Security-Policy"))`, chromedp.EvalAwaitPromise))
		if !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "require-trusted-types-for") || strings.Contains(policy, "unsafe") {
			t.Errorf("the page's policy is %q", policy)
		}

		source := testbed.Folder(t, map[string]string{
			"probe.pl": testbed.ProbeApp, markup: "text " + markup, "binary": "a\x00b", "empty": "", "long": strings.Repeat("a line of text\n", 20_000),
			"Procfile": "web: echo '" + markup + "'; perl probe.pl\n",
		})
		p.Dea("push", "shop", "-p", source, "-m", "64M", "-i", "2")
		p.Dea("push", "other", "-p", source, "-m", "64M", "--no-start")
		b.shows("shop running 2/2 shop.localhost:8443 128 MB", "other stopped 0/0")
		b.photograph("apps")
		b.typeIn("sho")
		b.shows("shop", "!other")

		browseApp(b, p)
		browsePlatform(b)

		b.click("Sign out")
		b.shows("Sign in", "!shop")
		b.open("about:blank")
		b.open(link)
		b.shows("That link has been used")
		b.photograph("sign-in")

		useLimitedToken(b, p)
	})
}

func (b *browser) showsAsText(texts ...string) {
	b.t.Helper()
	b.shows(append(texts, markup)...)
	b.comesTrue(`document.getElementById("injected") === null`)
}

func browseApp(b *browser, p *testbed.Platform) {
	b.click("shop")
	b.showsAsText("web.0 running", "web.1 running", "web 2/2 64 MB")
	b.comesTrue(`document.querySelectorAll(".plot .line").length === 2 && /web\s+[1-9][0-9.]* [KM]B/.test(document.body.innerText)`)
	b.photograph("overview")

	b.click("Logs")
	b.showsAsText("web.0", "web.1")
	p.Dea("scale", "shop", "-i", "3")
	b.shows("web.2 " + markup)
	b.photograph("logs")
	b.typeIn("web.2")
	b.shows("web.2", "!web.0")

	b.click("Files")
	b.click("app/")
	b.showsAsText("Procfile", "long 293 KB")
	b.photograph("files")
	for name, want := range map[string]string{markup: "text " + markup, "binary": "This is not text", "empty": "This file is empty", "long": "only the beginning"} {
		b.click(name)
		b.shows(want)
		b.comesTrue(`document.getElementById("injected") === null`)
		b.click("app")
	}
	b.open("http://127.0.0.1:8070/#/apps/shop/files?path=app/missing")
	b.shows(`The instance has no "app/missing"`)

	b.click("Releases")
	b.shows("1 current push")
	b.click("Events")
	b.shows("scaled admin web was scaled from 2 to 3")
	b.photograph("events")
}

func browsePlatform(b *browser) {
	b.click("Nodes")
	b.shows("ready", "3 instances", "Memory reserved 192 MB of")
	b.photograph("nodes")
	b.click("Routes")
	b.shows("shop.localhost:8443 shop")
	b.click("Registry")
	b.shows("SHOP 3 0")
	b.click("SHOP")
	b.shows("Last heard from", " up ")
	b.photograph("registry")
	b.open("http://127.0.0.1:8070/#/registry?app=" + url.QueryEscape(markup))
	b.showsAsText("No instances")
	b.open("http://127.0.0.1:8070/#/apps/gone")
	b.shows(`There is no app "gone"`)
}

// useLimitedToken goes through the router, over TLS.
func useLimitedToken(b *browser, p *testbed.Platform) {
	token := strings.TrimSpace(p.Dea("token", "create", "dev", "--app", "shop"))
	b.open("https://api.localhost:8443/")
	b.typeIn("wrong\r")
	b.shows("does not accept this token")
	b.comesTrue(`(document.querySelector("input").value = "") === ""`)
	b.typeIn(token + "\r")
	b.shows("shop running", "dev", "!other", "!Nodes")
	b.comesTo(`JSON.stringify(localStorage)`, func(kept string) bool { return !strings.Contains(kept, token) })
	b.open("https://api.localhost:8443/#/apps/other")
	b.shows("Not allowed")

	b.open("https://api.localhost:8443/#/apps/shop/logs")
	b.showsAsText("web.2")
	p.End(syscall.SIGUSR1)
	b.shows("trying again")
	b.photograph("trouble")
	p.Boot()
	b.shows("!trying again", "web.2")
	p.Dea("token", "revoke", "dev")
	b.shows("Your session has ended", "!web.2")
}
