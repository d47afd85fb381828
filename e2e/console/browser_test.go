package console

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/testbed"
)

const (
	width, height = 1360, 850
	narrow        = 390

	// waitTimeout bounds a wait that only a failing test sits through.
	waitTimeout = time.Minute
)

// startBrowser starts a Chromium that can reach 127.0.0.1, and nothing else.
func startBrowser(t *testing.T) context.Context {
	t.Helper()
	program, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("this test needs Debian's package chromium: %v", err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WSURLReadTimeout(waitTimeout),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-lcd-text", true),
		chromedp.Flag("font-render-hinting", "none"),
	)
	ctx, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stop)
	ctx, closeBrowser := chromedp.NewContext(ctx)
	t.Cleanup(closeBrowser)
	must(t, chromedp.Do(ctx))
	return ctx
}

// A tab fails its test on any message in the browser's console, which is also
// where violations of the page's policy go, and on any request to another origin.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu        sync.Mutex
	tolerated []string
}

func openTab(browser context.Context, t *testing.T, origin string) *tab {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(browser)
	p := &tab{t: t, ctx: ctx}
	messages, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	var watchers sync.WaitGroup
	watchers.Go(func() {
		for message, err := range messages {
			if err == nil && message.Type != "debug" && !p.tolerates(message.Text) {
				t.Errorf("in the browser's console: %s", message)
			}
		}
	})
	watchers.Go(func() {
		for event, err := range requests {
			if err == nil && !strings.HasPrefix(strings.TrimPrefix(event.Request.URL, "blob:"), origin+"/") {
				t.Errorf("the page asked for %s", event.Request.URL)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		watchers.Wait()
	})
	p.resize(width)
	p.do(chromedp.Navigate(origin + "/"))
	return p
}

// tolerate allows messages that have text, such as the status of a refusal that the test asks for.
func (p *tab) tolerate(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tolerated = append(p.tolerated, text)
}

func (p *tab) tolerates(message string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.tolerated, func(text string) bool { return strings.Contains(message, text) })
}

func (p *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, waitTimeout)
	defer cancel()
	must(p.t, chromedp.Do(ctx, steps...))
}

// js fills the %s of an expression with values, as JSON.
func js(expression string, values ...string) string {
	quoted := make([]any, len(values))
	for i, value := range values {
		quoted[i], _ = json.Marshal(value) // a string always can be
	}
	return fmt.Sprintf(expression, quoted...)
}

func eval[T any](p *tab, expression string) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
	must(p.t, err)
	return value
}

// find is the expression for the first element that matches selector, has text, and can be seen and used.
func find(selector, text string) string {
	return js(`[...document.querySelectorAll(%s)].find(e => e.checkVisibility() && !e.closest("[inert]") && e.textContent.includes(%s))`, selector, text)
}

func (p *tab) until(condition string) {
	p.t.Helper()
	for deadline := time.Now().Add(waitTimeout); !eval[bool](p, "Boolean("+condition+")"); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("gave up waiting for %s\nThe page says:\n%.4000s", condition, eval[string](p, "document.body.innerText"))
		}
	}
}

func (p *tab) see(selector, text string) {
	p.t.Helper()
	p.until(find(selector, text))
}

func (p *tab) seeNo(selector, text string) {
	p.t.Helper()
	p.until("!" + find(selector, text))
}

func (p *tab) count(selector string) int {
	p.t.Helper()
	return eval[int](p, js(`document.querySelectorAll(%s).length`, selector))
}

func (p *tab) text(selector string) string {
	p.t.Helper()
	p.see(selector, "")
	return eval[string](p, find(selector, "")+".innerText")
}

// click uses the mouse, and so fails on an element that another one covers.
func (p *tab) click(selector, text string) {
	p.t.Helper()
	p.see(selector, text)
	p.do(chromedp.Click(chromedp.JSPath(find(selector, text))))
}

// fill replaces the text of a field.
func (p *tab) fill(name, text string) {
	p.t.Helper()
	field := "[name=" + name + "]"
	p.see(field, "")
	p.until(js(`(e => (e.focus(), e.select(), e === document.activeElement))(document.querySelector(%s))`, field))
	_, err := chromedp.Call(p.ctx, input.InsertText, input.InsertTextParams{Text: text})
	must(p.t, err)
}

func (p *tab) press(keys string) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(keys))
}

// enter presses Enter. Unlike press, it sends the key and its character as one
// event, as a keyboard does, so that the page can withhold the character.
func (p *tab) enter() {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "Enter", Text: "\r", WindowsVirtualKeyCode: '\r'})
	must(p.t, err)
}

// resize returns once the page has had a whole frame at the new width, in which
// its observers may scroll, so that a click finds things where they stay.
func (p *tab) resize(width int64) {
	p.t.Helper()
	p.do(chromedp.EmulateViewport(width, height))
	p.until(fmt.Sprint("innerWidth === ", width))
	eval[bool](p, "requestAnimationFrame(() => requestAnimationFrame(() => window.drawn = true)), window.drawn = false")
	p.until("window.drawn")
}

// download clicks a button, and returns the one file that it saves.
func (p *tab) download(label string) []byte {
	p.t.Helper()
	dir := p.t.TempDir()
	_, err := chromedp.CallBrowser(p.ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir})
	must(p.t, err)
	p.click("button", label)
	var name string
	testbed.Eventually(p.t, "the file is saved", func() bool {
		files, _ := os.ReadDir(dir)
		if len(files) == 1 {
			name = files[0].Name()
		}
		return len(files) == 1 && !strings.HasPrefix(name, ".") && !strings.HasSuffix(name, ".crdownload")
	})
	content, err := os.ReadFile(filepath.Join(dir, name))
	must(p.t, err)
	return content
}

var must = expect.NoError
