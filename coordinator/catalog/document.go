package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/berth/berth/internal/plain"
)

const (
	maxName        = 100
	maxDescription = 1024
	maxHeadline    = 120 // of a body, where it stands in for the description
)

var (
	validName = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_.:+-]*$`)
	lineEnds  = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// A document is a file that has been understood.
type document struct {
	file
	name, description, body string

	argumentHint string
	model        string
	access       access
}

func parse(f file) (*document, error) {
	front, body, err := splitFrontMatter(lineEnds.Replace(strings.TrimLeft(f.text, "\ufeff")))
	if err != nil {
		return nil, err
	}
	doc := &document{file: f, body: strings.TrimSpace(body)}
	if doc.body == "" && (f.kind != agentFile || len(front.fields) == 0) {
		return nil, errors.New("it has no text")
	}
	switch f.kind {
	case commandFile:
		doc.name = strings.ReplaceAll(f.stem, "/", ":")
	case skillFile:
		doc.name = cmp.Or(front.text("name"), path.Dir(f.stem))
	case agentFile:
		doc.name = cmp.Or(front.text("name"), path.Base(f.stem))
		doc.model, doc.access = modelName(front.text("model")), readAccess(front)
	}
	headline, _, _ := strings.Cut(doc.body, "\n")
	doc.description = oneLine(cmp.Or(front.text("description"), shorten(strings.TrimLeft(headline, "# "), maxHeadline)), maxDescription)
	doc.argumentHint = oneLine(front.text("argument-hint"), maxHeadline)

	doc.name = hyphenate(doc.name)
	if len(doc.name) > maxName || !validName.MatchString(doc.name) {
		return nil, fmt.Errorf("%.40q can't be a name: use up to %d letters, digits and _ . : + -", doc.name, maxName)
	}
	return doc, front.err
}

// modelName drops the names that other tools use for their own models.
func modelName(name string) string {
	switch fold(name) {
	case "inherit", "sonnet", "opus", "haiku":
		return ""
	}
	return oneLine(name, maxDescription)
}

func hyphenate(name string) string { return strings.Join(strings.Fields(name), "-") }

func oneLine(text string, limit int) string {
	return shorten(strings.Join(strings.Fields(plain.Text(text)), " "), limit)
}

// shorten returns at most limit bytes, of which an ellipsis takes three.
func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return plain.Head(text, limit-len("…")) + "…"
}
