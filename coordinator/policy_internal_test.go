package coordinator

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/proptest"
)

var (
	names   = []string{"bash", "ls", "sleep", "mcp.my-db.query", "mcp.my-dbx.query"}
	helpers = func() (decls []*helper.Decl) {
		for _, name := range names {
			decls = append(decls, &helper.Decl{Name: name})
		}
		return decls
	}()
)

func TestPatterns(t *testing.T) {
	for pattern, want := range map[string]int{"Bash": 1, "mcp": 2, "mcp.*": 2, "mcp.my_db": 1, "mcp.my-db.*": 1, "*": 5, "ba": 0, "": 0} {
		p, err := newPolicy([]string{pattern}, nil, helpers)
		denied := 0
		for _, name := range names {
			if !p.Allows(name) {
				denied++
			}
		}
		if denied != want || (err != nil) != (want == 0) {
			t.Errorf("%q denies %d helpers, want %d; error %v", pattern, denied, want, err)
		}
	}
}

func TestNarrowNeverWidens(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		list := rapid.OneOf(rapid.Just([]string(nil)), rapid.SliceOf(rapid.SampledFrom(append([]string{"*", "mcp"}, names...))))
		parent, err := newPolicy(list.Draw(t, "deny"), list.Draw(t, "ask"), helpers)
		if err != nil {
			t.Fatal(err)
		}
		for range 3 {
			child := parent.Narrow(list.Draw(t, "tools"), list.Draw(t, "spawns"))
			for _, name := range names {
				if child.Allows(name) && !parent.Allows(name) || child.MayStart(name) && !parent.MayStart(name) || parent.Asks(name) && !child.Asks(name) {
					t.Fatalf("the child gained %s", name)
				}
			}
			parent = child
		}
	})
}
