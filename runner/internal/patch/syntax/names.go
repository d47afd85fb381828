package syntax

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

const devNull = "/dev/null"

// timestamp finds the time after a name when its tab has become spaces.
var timestamp = regexp.MustCompile(` +(\d{4}-\d\d-\d\d \d\d:\d\d.*|\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4})$`)

// A label is what a "---" or "+++" line says.
type label struct {
	name  string
	epoch bool // dated as diff -N dates a missing file
}

func parseLabel(line string) label {
	name, stamp, tabbed := strings.Cut(strings.TrimLeft(line[len("--- "):], " "), "\t")
	if !tabbed {
		name = strings.TrimSpace(name)
		if m := timestamp.FindStringSubmatch(name); m != nil {
			name, stamp = strings.TrimSuffix(name, m[0]), m[1]
		}
	}
	if name == "a"+devNull || name == "b"+devNull {
		name = devNull
	}
	return label{unquote(name), hasPrefix(stamp, "1970-01-01 ", "1969-12-31 ")}
}

// unquote undoes the C-style quoting that git gives to unusual names.
func unquote(name string) string {
	if strings.HasPrefix(name, `"`) {
		if plain, err := strconv.Unquote(name); err == nil {
			return plain
		}
	}
	return name
}

// splitNames parts the two names of a "diff --git" line. They may contain spaces,
// but are equally long unless other lines give them.
func splitNames(names string) (from, to string) {
	if quoted, err := strconv.QuotedPrefix(names); err == nil && names[0] == '"' {
		return unquote(quoted), unquote(strings.TrimSpace(names[len(quoted):]))
	}
	if half := len(names) / 2; len(names)%2 == 1 && names[half] == ' ' {
		return names[:half], names[half+1:]
	}
	if from, to, ok := strings.Cut(names, " b/"); ok {
		return from, "b/" + to
	}
	if fields := strings.Fields(names); len(fields) == 2 {
		return fields[0], unquote(fields[1])
	}
	return "", ""
}

// stripPrefixes removes a/ and b/, or any other first directories that are all
// that sets the names apart. A side that has no file comes back empty.
func stripPrefixes(from, to string) (string, string) {
	if from == devNull {
		from = ""
	}
	if to == devNull {
		to = ""
	}
	fromDir, fromRest, _ := strings.Cut(from, "/")
	toDir, toRest, _ := strings.Cut(to, "/")
	switch {
	case (fromDir == "a" || from == "") && (toDir == "b" || to == "") && fromRest+toRest != "",
		fromDir != toDir && fromRest == toRest && fromRest != "":
		return fromRest, toRest
	case from == "a/"+to:
		return to, to
	case to == "b/"+from:
		return from, from
	}
	return from, to
}

// name sets the paths of a plain diff, whose two names often differ though they
// stand for one file.
func (s *Section) name(before, after string) {
	from, to := stripPrefixes(before, after)
	prefixed := strings.HasPrefix(before, "a/") && strings.HasPrefix(after, "b/")
	switch {
	case s.Op == Add:
		s.Path = to
	case s.Op == Delete:
		s.Path = from
	case from == to && !prefixed && before != after: // old/x and new/x
		s.Path, s.Aliases = from, []string{before, after}
	case from == to && !prefixed && hasPrefix(from, "a/", "b/"):
		s.Path, s.Aliases = from, []string{from[len("a/"):]}
	case from == to, isBackup(to, from):
		s.Path = from
	case isBackup(from, to):
		s.Path = to
	case prefixed:
		s.Op, s.Path, s.To = Move, from, to
	default:
		s.Path, s.Aliases = cmp.Or(to, from), []string{from}
	}
}

// isBackup reports whether name is a copy of original that was made for the diff.
func isBackup(name, original string) bool {
	suffix, ok := strings.CutPrefix(name, original)
	return ok && (suffix == "~" || suffix == ".orig" || suffix == ".bak" || suffix == ".old" || suffix == ".new")
}
