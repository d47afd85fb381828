package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
)

// repairTicks lets these tests write a backtick as ´.
var repairTicks = strings.NewReplacer("´", "`").Replace

func repairWrite(path, content string) string {
	return "await writeFile({path: '" + path + "', content: ´" + content + "´});\n"
}

func TestScriptsAreRepaired(t *testing.T) {
	const (
		markdown = "# Use\n\nRun ´make´, or:\n\n´´´sh\nmake ${TARGET}\n´´´\n"
		source   = "export const hi = (who) => ´Hi, ${who}!\\n´;\n"
		calls    = "´´´js\nawait writeFile({path: 'x', content: ´x´});\nawait writeFile({path: 'y', content: ´y´});\n´´´\n"
		patch    = "*** Begin Patch\n*** Add File: patched.js\n+" + source + "*** End Patch\n"
	)
	long := strings.Repeat(markdown+source, 200)
	box := scriptOpen(t, local.Options{})
	for _, c := range []struct {
		name, script string
		want         scriptWant
		files        map[string]string // empty for a file that must not exist
	}{
		{"spans and fences", repairWrite("a.md", markdown), scriptHas("repaired", "lines 1-8", "`text`"), map[string]string{"a.md": markdown}},
		{"a patch", "await applyPatch(´" + patch + "´)", scriptHas("repaired"), map[string]string{"patched.js": source}},
		{"doubly escaped", repairWrite("b.md", `Run \\´make\\´.`), scriptHas("repaired", "line 1."), map[string]string{"b.md": "Run ´make´."}},
		{
			"two literals", repairWrite("c.md", calls) + repairWrite("c.js", source),
			scriptHas("lines 1-5, lines 6-7"), map[string]string{"c.md": calls, "c.js": source, "x": "", "y": ""},
		},
		{"a long script", repairWrite("d.md", long), scriptHas("repaired"), map[string]string{"d.md": long}},
		{"a later error", repairWrite("e.md", markdown) + "throw new Error('late')", scriptFails("repaired", "late", "script:9"), nil},
		{
			"two readings", "1;\nlet s = ´a ´b´;\nwriteFile({path: 'f.md', content: s});\ns = ´c´ d´;",
			scriptFails("line 2", "unclear", "`text`"), map[string]string{"f.md": ""},
		},
		{
			"another mistake", repairWrite("h.md", "a") + "if (1 {}\n" + repairWrite("i.md", "b"),
			scriptFails("SyntaxError", "script:2").without("repaired"), map[string]string{"h.md": ""},
		},
		{"a script that parses", `return ´\´${1 + 1}\´´`, scriptIs("`2`"), nil},
		{"one that parses by accident", "1;\nreturn ´see ´.gitignore´ too´", scriptFails("TypeError", "`text`").without("repaired"), nil},
		{"a fence that parses by accident", "return ´a\n´´´\nb\n´´´\n´", scriptFails("TypeError", "`text`"), nil},
		{"an error of its own", "return ´a´.b.c + ´d´", scriptFails("TypeError").without("`text`"), nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.want.check(t, box.run(t, coordinator.Job{Script: repairTicks(c.script)}))
			for name, want := range c.files {
				got, err := os.ReadFile(filepath.Join(box.dir, name))
				if string(got) != repairTicks(want) || os.IsNotExist(err) != (want == "") {
					t.Errorf("%s holds %.300q (%v), want %.300q", name, got, err, repairTicks(want))
				}
			}
		})
	}
}
