package notebook

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/runner/internal/bundle"
)

// A kind is the pair of brackets around a container.
type kind string

const (
	object kind = "{}"
	array  kind = "[]"
)

// A container is a JSON object or array cut into pieces that join up to exactly
// its text. Values stay text until they are split in turn.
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
		if objects[i], ok = split(it.value, object); !ok {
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
	if c.items = slices.Delete(c.items, i, i+1); len(c.items) == 0 {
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
