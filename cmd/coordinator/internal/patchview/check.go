package patchview

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	oldName    = regexp.MustCompile(`^(a/[^"\\[:cntrl:]]+|"a/([^"\\[:cntrl:]]|\\.)+")$`)
	modeLine   = regexp.MustCompile(`^((old|new|new file|deleted file) mode \d+|index [\da-f]+\.\.[\da-f]+( \d+)?)\n$`)
	hunkLine   = regexp.MustCompile(`^@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@`)
	binaryLine = regexp.MustCompile(`^((literal|delta) \d+|[!-~]*)\n$`)
)

// Check returns an error unless a patch is as git diff writes it without
// renames. git apply takes much else, which [Files] and [Text] would not show.
func Check(patch []byte) error {
	r := reader{lines: slices.Collect(strings.Lines(string(patch)))}
	for r.at < len(r.lines) {
		if !r.file() {
			return fmt.Errorf("line %d of the patch is not as Git writes it", r.at+1)
		}
	}
	return nil
}

// A reader's methods report whether the lines that come next are what they
// are named for, and move past as many as are.
type reader struct {
	lines []string
	at    int
}

func (r *reader) peek() string {
	if r.at == len(r.lines) {
		return ""
	}
	return r.lines[r.at]
}

func (r *reader) oneOf(lines ...string) bool {
	ok := slices.Contains(lines, r.peek())
	if ok {
		r.at++
	}
	return ok
}

func (r *reader) skip(pattern *regexp.Regexp) {
	for pattern.MatchString(r.peek()) {
		r.at++
	}
}

func (r *reader) file() bool {
	names := strings.TrimPrefix(r.peek(), fileHeader)
	before := names[:max(len(names)/2-1, 0)]
	after := strings.Replace(before, "a/", "b/", 1)
	if !oldName.MatchString(before) || !r.oneOf(fileHeader+before+" "+after+"\n") {
		return false
	}
	r.skip(modeLine)
	if r.oneOf("GIT binary patch\n") {
		r.skip(binaryLine)
		return true
	}
	if !r.side("--- ", before) {
		return true // only its mode changes, or it is empty
	}
	if !r.side("+++ ", after) {
		return false
	}
	for hunkLine.MatchString(r.peek()) {
		if !r.hunk() {
			return false
		}
	}
	return true
}

// side reads the line that names a file again. Git ends a name that has a space with a tab.
func (r *reader) side(mark, name string) bool {
	return r.oneOf(mark+"/dev/null\n", mark+name+"\n", mark+name+"\t\n")
}

func (r *reader) hunk() bool {
	counts := hunkLine.FindStringSubmatch(r.peek())
	before, _ := strconv.Atoi(cmp.Or(counts[1], "1"))
	after, _ := strconv.Atoi(cmp.Or(counts[2], "1"))
	for r.at++; before != 0 || after != 0; {
		switch line := r.peek(); {
		case strings.HasPrefix(line, " "):
			before, after = before-1, after-1
		case strings.HasPrefix(line, "-"):
			before--
		case strings.HasPrefix(line, "+"):
			after--
		default:
			return false
		}
		r.at++
		r.oneOf("\\ No newline at end of file\n")
	}
	return true
}
