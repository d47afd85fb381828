// Package patchview owns how a Git patch is shown on a terminal. Someone decides
// by what it shows, so it spells out control characters rather than drop them.
package patchview

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

const fileHeader = "diff --git "

// Files lists, a line each, the files of a patch that has no renames.
func Files(patch []byte) string {
	type file struct{ change, name string }
	var files []file
	for line := range strings.Lines(string(patch)) {
		last := len(files) - 1
		switch names, isHeader := strings.CutPrefix(line, fileHeader); {
		case isHeader:
			files = append(files, file{"changed", fileName(names)})
		case last < 0:
		case strings.HasPrefix(line, "deleted file mode "):
			files[last].change = "deleted"
		case strings.HasPrefix(line, "new file mode "):
			files[last].change = "new"
			if last > 0 && files[last-1].name == files[last].name { // a file became a link, or the reverse
				files = append(files[:last-1], file{"changed", files[last].name})
			}
		}
	}
	var list strings.Builder
	for _, f := range files {
		fmt.Fprintf(&list, "  %-7s  %s\n", f.change, f.name)
	}
	return list.String()
}

// fileName returns the name in "a/NAME b/NAME\n", whose halves may be quoted.
func fileName(names string) string {
	name := strings.TrimSuffix(names[len(names)/2:], "\n")
	if unquoted, err := strconv.Unquote(name); err == nil {
		name = unquoted
	}
	if name = strings.TrimPrefix(name, "b/"); !Printable(name) {
		return strconv.Quote(name)
	}
	return name
}

// Printable reports whether text shows as it is, on one line.
func Printable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) })
}

// Text returns the patch without its binary data.
func Text(patch []byte) string {
	var text strings.Builder
	binary := false
	for line := range strings.Lines(string(patch)) {
		if binary = binary && !strings.HasPrefix(line, fileHeader); binary {
			continue
		}
		binary = line == "GIT binary patch\n"
		for line != "" {
			r, n := utf8.DecodeRuneInString(line)
			char := line[:n]
			if r != '\n' && r != '\t' && !Printable(char) {
				char = strings.Trim(strconv.Quote(char), `"`)
			}
			text.WriteString(char)
			line = line[n:]
		}
	}
	return text.String()
}
