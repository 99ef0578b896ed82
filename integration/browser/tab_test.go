package browser

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"go.uber.org/goleak"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/core/dashboard"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// tab is a browser of its own, and a dashboard that is mounted under a path.
type tab struct {
	*testing.T
	ctx   context.Context
	redis *testserver.Redis
	locks *core.Client
	web   *httptest.Server
}

func newTab(t *testing.T, opts ...dashboard.Option) *tab {
	server := testserver.StartRedis(t)
	b := newTabOn(t, locktest.Client(t, server.Client(t), core.WithLabel("billing")), opts...)
	b.redis = server
	return b
}

func newTabOn(t *testing.T, locks *core.Client, opts ...dashboard.Option) *tab {
	b := &tab{T: t, locks: locks}
	mux := http.NewServeMux()
	mux.Handle("/ops/locks/", http.StripPrefix("/ops/locks", dashboard.New(b.locks, opts...)))
	b.web = httptest.NewServer(mux)
	t.Cleanup(b.web.Close)

	// Not t.TempDir, which fails the test if a straggling process still writes.
	profile, err := os.MkdirTemp("", "qlock-browser")
	expect.OK(b, err)
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(findChromium(t)), chromedp.UserDataDir(profile), chromedp.WSURLReadTimeout(testserver.Timeout),
		chromedp.Flag("no-sandbox", os.Getuid() == 0), chromedp.NoFirstRun,
		chromedp.Flag("disable-background-networking", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	ctx, cancel := context.WithTimeout(ctx, 3*testserver.Timeout)
	t.Cleanup(func() { closeTab(); cancel(); stopBrowser(); _ = os.RemoveAll(profile) })
	b.ctx = ctx
	b.do(chromedp.EmulateViewport(1200, 640))
	return b
}

func findChromium(t *testing.T) string {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	t.Fatal("chromium is not on the PATH: install it, or run make test")
	return ""
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	expect.OK(b, chromedp.Do(b.ctx, steps...))
}

func (b *tab) open() { b.do(chromedp.Navigate(b.web.URL + "/ops/locks/")) }

func (b *tab) openLock(query string) {
	b.do(chromedp.Navigate(b.web.URL + "/ops/locks/?lock=" + query))
}

// pointAt moves the pointer to the corner of the first element that matches selector.
func (b *tab) pointAt(selector string) {
	at := eval[[]float64](b, fmt.Sprintf("(r => [r.x + 2, r.y + 2])(document.querySelector(%q).getBoundingClientRect())", selector))
	b.do(chromedp.MouseEvent("mouseMoved", at[0], at[1]))
}

// texts returns the text of each element that matches selector.
func (b *tab) texts(selector string) string {
	return eval[string](b, fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.innerText).join(' ')", selector))
}

// isInView reports whether the first element that matches selector is whole in the window.
func (b *tab) isInView(selector string) bool {
	const within = "(r => r.top >= 0 && r.bottom <= innerHeight)(document.querySelector(%q).getBoundingClientRect())"
	return eval[bool](b, fmt.Sprintf(within, selector))
}

// follow clicks an element, and waits for the page that it leads to.
func (b *tab) follow(selector string) {
	b.Helper()
	_, err := chromedp.RunResponse(b.ctx, chromedp.Click(chromedp.CSS(selector)))
	expect.OK(b, err)
}

func (b *tab) search(text string) { b.do(chromedp.SendKeys(chromedp.CSS("#search"), text)) }

func eval[T any](b *tab, expression string) T {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	expect.OK(b, err)
	return value
}

func (b *tab) count(selector string) int {
	return eval[int](b, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}

// sees waits until the first element that matches selector shows text.
func (b *tab) sees(selector, text string) {
	b.Helper()
	read := fmt.Sprintf("(e => e?.checkVisibility() ? e.innerText : '')(document.querySelector(%q))", selector)
	var shown string
	defer func() {
		if !strings.Contains(shown, text) {
			b.Logf("%s shows %q", selector, shown)
		}
	}()
	testserver.Eventually(b, fmt.Sprintf("%q in %s", text, selector), func() bool {
		shown, _ = chromedp.Run(b.ctx, chromedp.Evaluate[string](read)) // it fails while a page loads
		return strings.Contains(shown, text)
	})
}

func (b *tab) prefer(scheme string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	expect.OK(b, err)
}

func (b *tab) picture(name string) {
	if dir := os.Getenv("QLOCK_SCREENSHOTS"); dir != "" {
		png, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		expect.OK(b, err)
		expect.OK(b, os.WriteFile(filepath.Join(dir, name+".png"), png, 0o600))
	}
}
