package dashboard

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"dea/internal/testbed"
)

var screenshots = flag.String("screenshots", "", "save each page, light and dark, in this `folder`")

type browser struct {
	t   *testing.T
	ctx context.Context
}

// startBrowser fails the test if a script throws or the page breaks its policy. It needs testbed.Isolated.
func startBrowser(t *testing.T) *browser {
	home := t.TempDir()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath("chromium"), chromedp.Env("HOME="+home, "XDG_CONFIG_HOME="+home, "XDG_CACHE_HOME="+home),
		chromedp.NoSandbox, chromedp.DisableGPU, chromedp.IgnoreCertErrors, chromedp.StartTimeout(testbed.Patience),
		// The namespace has no way out; with these, Chromium does not look for one either.
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-domain-reliability", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)
	allocator, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	var listening sync.WaitGroup
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx) // asks it to close, so that its helpers do not outlast their folders
		closeTab()
		stopBrowser()
		listening.Wait()
	})
	testbed.Must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1200, 720)))
	console := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range console {
			if err == nil && (message.IsException() || message.Type == chromedp.ConsoleError && message.Source != "network") {
				t.Errorf("%s:%d: %s", message.URL, message.Line, message)
			}
		}
	})
	return &browser{t, ctx}
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testbed.Patience)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	testbed.Must(b.t, err)
	return value
}

func (b *browser) open(url string) {
	b.t.Helper()
	run(b, chromedp.Navigate(url))
}

func (b *browser) comesTo(expression string, holds func(string) bool) {
	b.t.Helper()
	testbed.Eventually(b.t, func() error {
		value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
		if err == nil && !holds(value) {
			err = fmt.Errorf("%s is %q", expression, value)
		}
		return err
	})
}

func (b *browser) comesTrue(expression string) {
	b.t.Helper()
	b.comesTo(expression, func(value string) bool { return value == "true" })
}

// shows waits until the page has all the texts. One that begins with ! must be absent.
func (b *browser) shows(texts ...string) {
	b.t.Helper()
	b.comesTo("document.body.innerText", func(page string) bool {
		page = strings.Join(strings.Fields(page), " ")
		for _, text := range texts {
			if text, absent := strings.CutPrefix(text, "!"); strings.Contains(page, text) == absent {
				return false
			}
		}
		return true
	})
}

// click takes the link or button with this text.
func (b *browser) click(text string) {
	b.t.Helper()
	b.comesTrue(fmt.Sprintf(`[...document.querySelectorAll("a, button")].some((e) => e.textContent === %q && !e.click())`, text))
}

func (b *browser) typeIn(keys string) {
	b.t.Helper()
	run(b, chromedp.SendKeys(chromedp.CSS("input"), keys))
}

func (b *browser) photograph(name string) {
	if *screenshots == "" {
		return
	}
	for _, scheme := range []string{"dark", "light"} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		})
		testbed.Must(b.t, err)
		testbed.Must(b.t, os.WriteFile(filepath.Join(*screenshots, name+"-"+scheme+".png"), run(b, chromedp.CaptureScreenshot()), 0o644))
	}
}
