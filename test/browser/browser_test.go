// Package browser tests the dashboard in headless Chromium. With
// SAGABUS_TEST_SCREENSHOTS set to a folder, it saves its pages there.
package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/testserver"
)

type tab struct {
	*rig.Rig
	ctx context.Context
}

func openTab(r *rig.Rig) *tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testserver.Require(r.T, "SAGABUS_TEST_CHROMIUM", "Chromium")),
		chromedp.DisableGPU, chromedp.WindowSize(1100, 800), chromedp.WSURLReadTimeout(2*time.Minute), chromedp.StartTimeout(2*time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("ignore-certificate-errors", true), // the test's own proxy signs for itself
		// Names under .test lead to the test's own servers, and no other name resolves.
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	r.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	r.Cleanup(closeTab)
	t := &tab{Rig: r, ctx: ctx}
	t.do(chromedp.EmulateViewport(1100, 760))
	return t
}

func (t *tab) do(action chromedp.Action[chromedp.Void]) {
	t.Helper()
	_, err := chromedp.Run(t.ctx, action)
	t.Must(err)
}

func (t *tab) visit(url string)  { t.Helper(); t.do(chromedp.Navigate(url)) }
func (t *tab) press(keys string) { t.Helper(); t.do(chromedp.KeyEvent(keys)) }

// eval returns an expression as text, or its error while a page is loading.
func (t *tab) eval(expression string) string {
	text, err := chromedp.Run(t.ctx, chromedp.Evaluate[string](`document.readyState === "complete" ? String(`+expression+`) : ""`))
	if err != nil {
		return err.Error()
	}
	return text
}

// see waits until the page shows all of the texts.
func (t *tab) see(texts ...string) {
	t.Helper()
	var shown string
	defer func() {
		if t.Failed() {
			t.Logf("the page shows:\n%s", shown)
		}
	}()
	for _, text := range texts {
		t.Eventually(fmt.Sprintf("%q on the page", text), func() bool {
			shown = t.eval("document.body.innerText + [...document.querySelectorAll('svg text')].map(t => t.textContent)")
			return strings.Contains(strings.Join(strings.Fields(shown), " "), text)
		})
	}
}

// click activates the first control whose text starts so.
func (t *tab) click(text string) {
	t.Helper()
	quoted, _ := json.Marshal(text)
	got := t.eval(`[...document.querySelectorAll("a, button, summary")].find(e => e.textContent.trim().startsWith(` + string(quoted) + `)).click()`)
	if got != "undefined" {
		t.Fatalf("clicking %q: %s", text, got)
	}
}

func (t *tab) screenshot(name string) {
	t.Helper()
	folder := os.Getenv("SAGABUS_TEST_SCREENSHOTS")
	if folder == "" {
		return
	}
	for _, theme := range []string{"dark", "light"} {
		t.eval(`document.documentElement.dataset.theme = "` + theme + `"`)
		image, err := chromedp.Run(t.ctx, chromedp.CaptureScreenshot())
		t.Must(err)
		t.Must(os.WriteFile(filepath.Join(folder, name+"-"+theme+".png"), image, 0o600))
	}
}

// find uses the search box by its key. Unlike a keyboard, the driver types the
// slash although the page cancels it, hence the backspace.
func (t *tab) find(text string) { t.Helper(); t.press("/\b" + text + "\r") }
