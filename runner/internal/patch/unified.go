package patch

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	gitHeader    = "diff --git "
	binaryAdvice = "binary changes are not supported; save the patch to a file and run git apply in bash, or leave this file out"
)

var modes = map[string]Mode{"100644": Regular, "100664": Regular, "100755": Executable, "120000": Symlink, "644": Regular, "755": Executable}

func isBinaryNotice(line string) bool {
	return line == "GIT binary patch" || strings.HasPrefix(line, "Binary files ") && strings.HasSuffix(line, " differ")
}

// isFileHeader reports whether a "---" line, a "+++" line and a hunk start at line i.
func (p *parser) isFileHeader(i int) bool {
	return strings.HasPrefix(p.line(i), "--- ") && strings.HasPrefix(p.line(i+1), "+++ ") && strings.HasPrefix(p.line(i+2), "@@")
}

func (p *parser) gitSection() error {
	s := Section{Git: true, Commit: p.commit}
	header := p.at
	from, to := splitNames(strings.TrimSpace(p.line(p.at)[len(gitHeader):]))
	for p.at++; ; p.at++ {
		if ok, err := p.extendedHeader(&s); err != nil {
			return err
		} else if !ok {
			break
		}
	}
	if isBinaryNotice(p.line(p.at)) {
		if s.Op != Delete {
			return fmt.Errorf("%s: %s", strings.TrimPrefix(to, "b/"), binaryAdvice)
		}
		p.at++
	}
	if strings.HasPrefix(p.line(p.at), "--- ") && strings.HasPrefix(p.line(p.at+1), "+++ ") {
		before, after := parseLabel(p.line(p.at)), parseLabel(p.line(p.at+1))
		switch {
		case before.name == devNull:
			s.Op, to = Add, cmp.Or(to, after.name)
		case after.name == devNull:
			s.Op, from = Delete, cmp.Or(from, before.name)
		default:
			from, to = before.name, after.name
		}
		p.at += 2
	}
	if s.Op != Move && s.Op != Copy {
		from, to = stripPrefixes(from, to)
		s.Path = cmp.Or(from, to)
		if s.Op == Add {
			s.Path = cmp.Or(to, from)
		} else if s.Op == Update && from != to {
			s.Op, s.To = Move, to
		}
	}
	if s.Path == "" || s.To == "" && (s.Op == Move || s.Op == Copy) {
		p.at = header
		return p.errorf(`the file's name is not clear; write "diff --git a/path b/path", and for a rename both "rename from" and "rename to"`)
	}
	err := p.unifiedHunks(&s)
	p.sections = append(p.sections, s)
	return err
}

// extendedHeader reads the next line into s, if it is one of git's header lines.
func (p *parser) extendedHeader(s *Section) (bool, error) {
	line := strings.TrimSuffix(p.line(p.at), "\r")
	var value string
	is := func(key string) (ok bool) {
		value, ok = strings.CutPrefix(line, key+" ")
		return ok
	}
	var mode string
	var sets bool
	switch {
	case is("new file mode"):
		s.Op, mode, sets = Add, value, true
	case is("new mode"):
		mode, sets = value, true
	case is("deleted file mode"):
		s.Op, mode = Delete, value
	case is("index"):
		_, mode, _ = strings.Cut(value, " ")
	case is("rename from"):
		s.Op, s.Path = Move, unquote(value)
	case is("copy from"):
		s.Op, s.Path = Copy, unquote(value)
	case is("rename to"):
		s.Op, s.To = Move, unquote(value)
	case is("copy to"):
		s.Op, s.To = Copy, unquote(value)
	default:
		return is("old mode") || is("similarity index") || is("dissimilarity index"), nil
	}
	mode = strings.TrimSpace(mode)
	known, ok := modes[mode]
	switch {
	case mode == "160000":
		return false, p.errorf("a submodule can't be patched; use git submodule in bash")
	case sets && !ok:
		return false, p.errorf("the mode must be 100644, 100755 or 120000; use chmod in bash for others")
	case sets:
		s.Mode = known
	}
	s.Link = s.Link || known == Symlink
	return true, nil
}

func (p *parser) plainSection() error {
	before, after := parseLabel(p.line(p.at)), parseLabel(p.line(p.at+1))
	var first Hunk
	claimed := first.readHeader(p.line(p.at + 2))
	s := Section{Commit: p.commit}
	switch {
	case before.name == devNull, before.epoch && first.Numbered && claimed.old == 0:
		s.Op = Add
	case after.name == devNull, after.epoch && first.Numbered && claimed.new == 0:
		s.Op = Delete
	}
	s.name(before.name, after.name)
	if s.Path == "" || s.Op == Move && s.To == "" {
		return p.errorf("give the file's path here and on the next line")
	}
	p.at += 2
	err := p.unifiedHunks(&s)
	p.sections = append(p.sections, s)
	return err
}

func (p *parser) unifiedHunks(s *Section) error {
	for strings.HasPrefix(p.line(p.at), "@@") {
		var h Hunk
		claimed := h.readHeader(p.line(p.at))
		for p.at++; strings.HasPrefix(p.line(p.at), "@@") && !h.Numbered; p.at++ {
			claimed = h.readHeader(p.line(p.at))
		}
		start := p.at
		h.Counted = h.Numbered && p.skipCounted(claimed, s.Git)
		if h.Counted {
			h.readLines(p.lines[start:p.at])
		} else {
			for ; p.more() && p.continuesHunk(p.at); p.at++ {
				claimed.take(p.line(p.at))
			}
			if !p.more() && p.unended && h.Numbered && claimed.new > 0 && hasPrefix(p.line(p.at-1), "+", "-") {
				return fmt.Errorf("%s, hunk %d: the patch is cut off: it stops in the middle of a line, short of the hunk's count; "+
					"send it again whole, with a newline at its end", s.Path, len(s.Hunks)+1)
			}
			if p.more() && (claimed.old > 0 || claimed.new > 0) && !p.isBoundary(p.at) {
				return p.errorf("hunk %d of %s stops here, short of its count; %s", len(s.Hunks)+1, s.Path, prefixAdvice)
			}
			h.readLines(trimBlank(p.lines[start:p.at]))
		}
		if len(h.Lines) == 0 {
			return p.errorf("hunk %d of %s is empty; %s", len(s.Hunks)+1, s.Path, prefixAdvice)
		}
		s.Hunks = append(s.Hunks, h)
		if p.strandsChanges(h.Counted) {
			return p.errorf("in hunk %d of %s, %s", len(s.Hunks), s.Path, prefixAdvice)
		}
		for p.more() && isBlank(p.line(p.at)) {
			p.at++
		}
	}
	if len(s.Hunks) == 0 && hasPrefix(p.line(p.at), "+", "-") && p.continuesHunk(p.at) {
		return p.errorf(`start each hunk of %s with an "@@" line`, s.Path)
	}
	return nil
}

func (p *parser) continuesHunk(i int) bool {
	line := p.line(i)
	next := p.line(i + 1)
	signature := line == "-- " && next != "" && next[0] >= '0' && next[0] <= '9' // git's version ends a mail
	return isBody(line) && !signature && !p.isFileHeader(i)
}

// skipCounted passes over a hunk's lines if, and only if, its counts are right.
func (p *parser) skipCounted(left counts, git bool) bool {
	i := p.at
	for ; left != (counts{}) || strings.HasPrefix(p.line(i), `\ `); i++ {
		line := p.line(i)
		// Removing "-- x" and adding "++ y" looks like a file header, but in a git
		// diff a real header follows a "diff --git" line.
		header := p.isFileHeader(i) && (!git || hasPrefix(line, "--- a/", "--- "+devNull))
		left.take(line)
		if i >= len(p.lines) || !isBody(line) || header || left.old < 0 || left.new < 0 {
			return false
		}
	}
	next := i
	for next < len(p.lines) && isBlank(p.lines[next]) {
		next++
	}
	if next < len(p.lines) && p.continuesHunk(next) {
		return false
	}
	p.at = i
	return true
}

// isBoundary reports whether line i is a header, or ends what the patch is wrapped in.
func (p *parser) isBoundary(i int) bool {
	line := p.line(i)
	return hasPrefix(line, "@@", "diff ", "Index: ") || p.isFileHeader(i) || p.closes(line) || markerOf(line).word != "" ||
		commitLine.MatchString(line) || line == "-- " && !p.continuesHunk(i)
}

// strandsChanges reports whether more of a hunk's changes follow the line that
// ended it. If the hunk's line counts are right, anything after a blank line is
// taken to be outside it.
func (p *parser) strandsChanges(counted bool) bool {
	for i := p.at; i < len(p.lines); i++ {
		line := p.lines[i]
		switch {
		case p.isBoundary(i), counted && isBlank(line):
			return false
		case hasPrefix(line, "+", "-"):
			return true
		}
	}
	return false
}

const devNull = "/dev/null"

// timestamp finds the time after a name when its tab has become spaces.
var timestamp = regexp.MustCompile(` +(\d{4}-\d\d-\d\d \d\d:\d\d.*|\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4})$`)

// A fileLabel is what a "---" or "+++" line says.
type fileLabel struct {
	name  string
	epoch bool // dated as diff -N dates a missing file
}

func parseLabel(line string) fileLabel {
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
	return fileLabel{unquote(name), hasPrefix(stamp, "1970-01-01 ", "1969-12-31 ")}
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

// splitNames separates the two names of a "diff --git" line. They may contain
// spaces, but have equal lengths unless other header lines give them.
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
