package prompt

import (
	_ "embed"
	"strings"
	"sync"
	"text/template"
	"time"
)

var (
	//go:embed lost.md
	lostText string
	lost     = sync.OnceValue(func() *template.Template { return template.Must(template.New("lost").Parse(lostText)) })
)

// A Loss is what went with a node.
type Loss struct {
	Snapshot bool      // there was one
	Time     time.Time // of the snapshot

	// Scripts and Uploads have a line each, and More counts the rest.
	Scripts, Uploads []string
	More             int
}

// Lost tells the model of a loss.
func Lost(loss Loss) string {
	var b strings.Builder
	if err := lost().Execute(&b, loss); err != nil {
		panic(err) // the template is fixed, and can't fail on any loss
	}
	return strings.TrimSpace(b.String())
}
