package mcptools

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/plain"
)

const maxPart = 64

var notInName = regexp.MustCompile(`[^A-Za-z0-9_$-]`)

// A namespace hands out the parts of helpers' names at one level.
type namespace map[string]bool

// clean returns name as a part of a helper's name.
func clean(name string) string {
	return cmp.Or(plain.Head(notInName.ReplaceAllString(name, "_"), maxPart), "_")
}

// claim returns the clean name, with a number if that is taken. Two parts
// that a script can write in the same way count as the same.
func (n namespace) claim(name string) string {
	part := clean(name)
	for i := 2; n[helper.Identifier(part)]; i++ {
		part = clean(name) + "_" + strconv.Itoa(i)
	}
	n[helper.Identifier(part)] = true
	return part
}

// byClaim orders names so that one that needs no change is the first to claim it.
func byClaim(a, b string) int {
	changes := func(name string) int {
		if helper.Identifier(clean(name)) == name {
			return 0
		}
		return 1
	}
	return cmp.Or(changes(a)-changes(b), strings.Compare(a, b))
}
