package notebook

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/berth/berth/runner/internal/bundle"
)

// A kind is the pair of brackets around a container.
type kind string

const (
	object kind = "{}"
	array  kind = "[]"
)

// A container is a JSON object or array, split into pieces whose concatenation is
// exactly its text. Values stay unparsed until they are split themselves.
type container struct {
	kind  kind
	items []item
	gaps  []string // the commas and white space around items; one more than those
}

// An item is an array's element or an object's member.
type item struct {
	key   string
	label string // the key as it is spelt, with its colon
	value string
}

func newContainer(k kind) *container { return &container{kind: k, gaps: []string{""}} }

// split cuts up a value that is part of what [checkSyntax] accepted. If it is of
// another kind, split returns an empty container and false.
func split(text string, k kind) (*container, bool) {
	if text == "" || text[0] != k[0] {
		return newContainer(k), false
	}
	c := &container{kind: k}
	for end := 1; ; {
		start := skip(text, end, space+",")
		c.gaps = append(c.gaps, text[end:start])
		if start == len(text)-1 {
			return c, true
		}
		var it item
		if k == object {
			keyEnd := stringEnd(text, start)
			it.key = bundle.Lines(json.RawMessage(text[start:keyEnd]))
			it.label = text[start:skip(text, keyEnd, space+":")]
			start += len(it.label)
		}
		end = valueEnd(text, start)
		it.value = text[start:end]
		c.items = append(c.items, it)
	}
}

func (c *container) String() string {
	pieces := []string{string(c.kind[:1])}
	for i, it := range c.items {
		pieces = append(pieces, c.gaps[i], it.label, it.value)
	}
	return strings.Join(append(pieces, c.gaps[len(c.items)], string(c.kind[1:])), "")
}

// find returns the position of a member, or -1. As in Python, the last of two
// with one key counts.
func (c *container) find(key string) int {
	for i, it := range slices.Backward(c.items) {
		if it.key == key {
			return i
		}
	}
	return -1
}

// get returns the JSON text of a member, or "".
func (c *container) get(key string) string {
	if i := c.find(key); i >= 0 {
		return c.items[i].value
	}
	return ""
}

// objects splits a member that is a list of objects.
func (c *container) objects(key string) ([]*container, error) {
	list, ok := split(c.get(key), array)
	if !ok {
		return nil, fmt.Errorf("it has no %q list", key)
	}
	objects := make([]*container, len(list.items))
	for i, it := range list.items {
		objects[i], ok = split(it.value, object)
		if !ok {
			return nil, fmt.Errorf("item %d of %q is not an object", i, key)
		}
	}
	return objects, nil
}

// insert puts an item at position i of a container that is laid out in style s.
func (c *container) insert(s style, i int, it item) {
	if len(c.items) == 0 {
		c.gaps = []string{s.inner().margin, s.margin}
	} else {
		c.gaps = slices.Insert(c.gaps, max(i, 1), s.comma+s.inner().margin)
	}
	c.items = slices.Insert(c.items, i, it)
}

// delete removes item i and a comma beside it.
func (c *container) delete(i int) {
	c.items = slices.Delete(c.items, i, i+1)
	if len(c.items) == 0 {
		c.gaps = []string{""}
		return
	}
	gap := max(i, 1)
	c.gaps = slices.Delete(c.gaps, gap, gap+1)
}

// set replaces a member's value, or adds the member where sorted keys have it.
func (c *container) set(s style, key, value string) {
	if i := c.find(key); i >= 0 {
		c.items[i].value = value
		return
	}
	i := slices.IndexFunc(c.items, func(it item) bool { return it.key > key })
	if i < 0 {
		i = len(c.items)
	}
	c.insert(s, i, item{key: key, label: quote(key) + s.colon, value: value})
}

// unset removes every member that has key.
func (c *container) unset(key string) {
	for i := c.find(key); i >= 0; i = c.find(key) {
		c.delete(i)
	}
}

const space = " \t\r\n"

// checkSyntax accepts JSON as Python writes it. With an error, it returns the
// line at fault.
func checkSyntax(text string) (line int, err error) {
	strict := strictJSON(text)
	err = json.Unmarshal([]byte(strict), new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line = 1 + strings.Count(strict[:max(syntax.Offset-1, 0)], "\n")
	}
	return line, err
}

// nonFinite replaces the numbers that Python writes but JSON lacks.
var nonFinite = strings.NewReplacer("NaN", "null", "-Infinity", "null", "Infinity", "null")

// strictJSON applies [nonFinite] outside strings.
func strictJSON(text string) string {
	var b strings.Builder
	b.Grow(len(text))
	for {
		start := strings.IndexByte(text, '"')
		if start < 0 {
			return b.String() + nonFinite.Replace(text)
		}
		end := stringEnd(text, start)
		b.WriteString(nonFinite.Replace(text[:start]))
		b.WriteString(text[start:end])
		text = text[end:]
	}
}

// stringEnd returns the offset after the string that opens at start.
func stringEnd(text string, start int) int {
	for i := start + 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(text)
}

// valueEnd returns the offset after the value that begins at start, inside a
// well-formed object or array.
func valueEnd(text string, start int) int {
	if c := text[start]; c != '"' && c != '[' && c != '{' {
		return start + strings.IndexAny(text[start:], space+",]}")
	}
	for i, depth := start, 0; ; {
		switch text[i] {
		case '"':
			i = stringEnd(text, i) - 1
		case '[', '{':
			depth++
		case ']', '}':
			depth--
		}
		i++
		if depth == 0 {
			return i
		}
	}
}

// skip returns the first offset from start whose byte is not in set.
func skip(text string, start int, set string) int {
	return len(text) - len(strings.TrimLeft(text[start:], set))
}

// A style is how a file lays out a container at some depth.
type style struct {
	margin string // the line break and indentation before its closing bracket
	indent string // what each level adds to the margin
	comma  string
	colon  string
}

// styleOf infers the layout from a notebook's outer object, which has at least two
// members.
func styleOf(root *container) style {
	first, label := root.gaps[0], root.items[0].label
	s := style{
		margin: first,
		comma:  strings.TrimSuffix(root.gaps[1], first),
		colon:  label[stringEnd(label, 0):],
	}
	if i := strings.LastIndexAny(first, "\r\n"); i >= 0 {
		s.margin, s.indent = first[:i+1], first[i+1:]
		s.comma, _, _ = strings.Cut(strings.ReplaceAll(s.comma, "\r", "\n"), "\n")
		if !strings.Contains(s.comma, ",") { // this file's commas start their lines
			s.comma = ","
		}
	}
	return s
}

// inner returns the style one level deeper.
func (s style) inner() style {
	s.margin += s.indent
	return s
}

// lines returns text as a JSON list of its lines.
func (s style) lines(text string) string {
	list := newContainer(array)
	for i, line := range splitLines(text) {
		list.insert(s, i, item{value: quote(line)})
	}
	return list.String()
}

// splitLines is Python's str.splitlines(keepends=True), which Jupyter uses.
func splitLines(text string) []string {
	var lines []string
	for {
		i := strings.IndexAny(text, "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029")
		if i < 0 {
			break
		}
		_, width := utf8.DecodeRuneInString(text[i:])
		if strings.HasPrefix(text[i:], "\r\n") {
			width = 2
		}
		lines, text = append(lines, text[:i+width]), text[i+width:]
	}
	if text != "" {
		lines = append(lines, text)
	}
	return lines
}

// quote spells a JSON string as Jupyter does. Package json can't be stopped
// from escaping U+2028 and U+2029.
func quote(text string) string {
	const special, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	quoted := []byte{'"'}
	for _, r := range text {
		switch i := strings.IndexRune(special, r); {
		case i >= 0:
			quoted = append(quoted, '\\', letters[i])
		case r < ' ':
			quoted = fmt.Appendf(quoted, `\u%04x`, r)
		default:
			quoted = utf8.AppendRune(quoted, r)
		}
	}
	return string(quoted) + `"`
}
