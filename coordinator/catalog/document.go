package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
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

// A document is a parsed file.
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

const maxFrontMatter = 32 * size.KiB

var (
	opening = regexp.MustCompile(`^\s*---[ \t]*(?:\n|$)`)
	closing = regexp.MustCompile(`(?m)^(?:---|\.\.\.)[ \t]*$`)

	// textField matches a key with a value on its line, and the indented lines that follow.
	textField = regexp.MustCompile(`(?m)^([\w-]+):[ \t]+(\S.*(?:\n+[ \t]+.*)*)`)

	// notProse matches a value that is meant as YAML: one that is left open, an
	// alias, or one that would swallow a misplaced restriction.
	notProse = regexp.MustCompile(`(?i)^(?:\[[^\]]*|\{[^}]*|"[^"]*|'[^']*|\*\w+\s*)$|^\[.*[\[, ]\*\w|^\[\*\w|\n\s+(?:[\w-]*tools|spawns|permission):`)

	separators = strings.NewReplacer("-", "", "_", "")
)

// frontMatter holds a file's fields as syntax. Nothing is decoded but the few
// fields that are asked for, to a fixed depth, so aliases can't multiply.
type frontMatter struct {
	fields map[string]*yaml.Node
	err    error // about the first field that had the wrong shape
}

// fieldKey makes argument-hint, argument_hint and ArgumentHint the same.
func fieldKey(name string) string { return separators.Replace(fold(name)) }

func splitFrontMatter(text string) (front *frontMatter, body string, err error) {
	front = &frontMatter{fields: map[string]*yaml.Node{}}
	start := opening.FindString(text)
	if start == "" {
		return front, text, nil
	}
	text = text[len(start):]
	end := closing.FindStringIndex(text)
	switch {
	case end == nil:
		return nil, "", errors.New("its front matter has no closing ---")
	case end[0] > maxFrontMatter:
		return nil, "", fmt.Errorf("its front matter is larger than %s", size.Format(maxFrontMatter))
	}
	padding := strings.Repeat("\n", strings.Count(start, "\n")) // for the line numbers in errors
	doc, err := parseYAML(padding + text[:end[0]])
	if err != nil {
		return nil, "", fmt.Errorf("its front matter is not valid: %w", err)
	}
	if len(doc.Content) > 0 {
		err = front.add(doc.Content[0])
	}
	return front, text[end[1]:], err
}

// parseYAML also takes what people write as text and YAML misreads or refuses,
// such as "[file] [line]", "Use when: asked" or "*".
func parseYAML(source string) (*yaml.Node, error) {
	source = quoteValues(source, func(key, value string) bool {
		return fieldKey(key) == "argumenthint" && strings.ContainsAny(value[:1], "[{")
	})
	var doc yaml.Node
	if yaml.Unmarshal([]byte(source), &doc) == nil {
		return &doc, nil
	}
	source = quoteValues(source, func(key, value string) bool {
		return !notProse.MatchString(value) && yaml.Unmarshal([]byte(key+": "+value), new(yaml.Node)) != nil
	})
	err := yaml.Unmarshal([]byte(source), &doc)
	return &doc, err
}

// quoteValues quotes the chosen fields' values, and keeps the count of lines.
func quoteValues(source string, chosen func(key, value string) bool) string {
	return textField.ReplaceAllStringFunc(source, func(field string) string {
		match := textField.FindStringSubmatch(field)
		key, value := match[1], match[2]
		if !chosen(key, value) {
			return field
		}
		return key + ": " + strconv.Quote(value) + strings.Repeat("\n", strings.Count(value, "\n"))
	})
}

func (f *frontMatter) add(mapping *yaml.Node) error {
	if mapping.Kind != yaml.MappingNode {
		return errors.New(`its front matter must be lines of "key: value"`)
	}
	for i := 0; i < len(mapping.Content); i += 2 {
		name := resolve(mapping.Content[i]).Value
		switch {
		case name == "<<":
			return errors.New("its front matter has a merge key, <<, which is not supported")
		case f.fields[fieldKey(name)] != nil:
			return fmt.Errorf("its front matter has %.40q twice", name)
		}
		f.fields[fieldKey(name)] = resolve(mapping.Content[i+1])
	}
	return nil
}

func (f *frontMatter) field(name string) *yaml.Node { return f.fields[fieldKey(name)] }

// text returns a field that must be text, or "" if it is missing.
func (f *frontMatter) text(name string) string { return f.scalar(name, f.field(name)) }

func (f *frontMatter) scalar(name string, node *yaml.Node) string {
	if node == nil {
		return ""
	}
	node = resolve(node)
	if node.Kind != yaml.ScalarNode {
		f.err = cmp.Or(f.err, fmt.Errorf("its %s has a list or a map where text belongs", name))
	}
	if node.Tag == "!!null" {
		return ""
	}
	return strings.TrimSpace(node.Value)
}

// items returns a field that is text or a list of texts. It is nil only if the field is missing.
func (f *frontMatter) items(name string) []string {
	node := f.field(name)
	if node == nil {
		return nil
	}
	if node.Kind != yaml.SequenceNode {
		return []string{f.text(name)}
	}
	items, seen := []string{}, map[*yaml.Node]bool{}
	for _, item := range node.Content {
		item = resolve(item)
		if !seen[item] {
			items, seen[item] = append(items, f.scalar(name, item)), true
		}
	}
	return items
}

// switches sorts the keys of a field that is a map by whether their values are on.
func (f *frontMatter) switches(name string) (on, off []string, ok bool) {
	node := f.field(name)
	if node == nil || node.Kind != yaml.MappingNode {
		return nil, nil, false
	}
	for i := 0; i < len(node.Content); i += 2 {
		key := node.Content[i]
		switch {
		case key.Kind != yaml.ScalarNode || key.Value == "<<":
			f.err = cmp.Or(f.err, fmt.Errorf("its %s must have names as keys", name))
		case isTrue(resolve(node.Content[i+1]).Value):
			on = append(on, key.Value)
		default:
			off = append(off, key.Value)
		}
	}
	return on, off, true
}

func resolve(node *yaml.Node) *yaml.Node { return cmp.Or(node.Alias, node) }

func isTrue(value string) bool {
	return slices.Contains([]string{"true", "yes", "on", "allow"}, fold(value))
}
