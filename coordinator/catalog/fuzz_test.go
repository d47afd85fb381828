package catalog

import (
	"strings"
	"testing"
)

func FuzzParse(f *testing.F) {
	f.Add("---\nname: a\ndescription: Use when: asked\ntools: Read, Bash(git:*)\n---\nDo $1.")
	f.Add("\ufeff---\r\ntools: &a {bash: false, x: *a}\r\nspawns: [*]\r\n---")
	f.Add("# A title\x1b[31m")
	f.Fuzz(func(t *testing.T, text string) {
		for _, kind := range []kind{commandFile, skillFile, agentFile} {
			doc, err := parse(file{kind: kind, stem: "a", text: text})
			if err == nil && strings.ContainsAny(doc.name+doc.description, "\n\x1b") {
				t.Errorf("%q has the name %q and the description %q", text, doc.name, doc.description)
			}
		}
	})
}
