package console

import (
	"flag"
	"os"
	"path/filepath"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

var shots = flag.String("shots", "", "save each screen in this `folder`: light, dark and narrow")

// screen checks that what is shown fits a phone. With -shots, it saves pictures of it.
func (p *tab) screen(name string) {
	p.t.Helper()
	save := func(variant, scheme string) {
		if *shots != "" {
			must(p.t, os.WriteFile(filepath.Join(*shots, name+"-"+variant+".png"), p.picture(scheme), 0o644))
		}
	}
	save("dark", "dark")
	save("light", "light")
	p.resize(narrow)
	save("narrow", "light")
	const overflowing = `[...document.querySelectorAll("html, main, .scroller, .changes")].filter(e => e.scrollWidth > e.clientWidth)`
	if wide := eval[[]string](p, overflowing+".map(e => e.className || e.tagName)"); len(wide) > 0 {
		p.t.Errorf("on a narrow screen, %s scrolls sideways in %v", name, wide)
	}
	p.resize(width)
}

func (p *tab) picture(scheme string) []byte {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{
		{Name: "prefers-color-scheme", Value: scheme}, {Name: "prefers-reduced-motion", Value: "reduce"},
	}})
	must(p.t, err)
	picture, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
	must(p.t, err)
	return picture
}
