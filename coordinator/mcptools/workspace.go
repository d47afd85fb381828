package mcptools

import (
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/berth/berth/internal/hostpath"
)

// A workspace is the directory that the sandbox can rewrite.
type workspace struct{ hostpath.Workspace }

// holds reports whether a path, which may be relative to dir, leads into the workspace.
func (w workspace) holds(dir, path string) bool {
	_, ok := w.Enters(under(dir, path))
	return ok
}

// namedIn reports whether text, as an argument of a program that runs in dir,
// has a path into the workspace: as a whole, in an option, a list or a shell command.
func (w workspace) namedIn(dir, text string) bool {
	words := strings.FieldsFunc(text, func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`=:,;&|<>()"'`, r)
	})
	_, value, _ := strings.Cut(text, "=")
	for _, word := range append(words, text, value) {
		if rest, ok := strings.CutPrefix(word, "~/"); ok {
			word = os.Getenv("HOME") + "/" + rest
		}
		if w.holds(dir, word) {
			return true
		}
	}
	return strings.Contains(text, w.Dir()+"/")
}

// under is [filepath.Join] without the cleaning, which is wrong after a link.
func under(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}
