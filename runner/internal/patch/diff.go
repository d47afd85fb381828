package patch

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/ascii85"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/berth/berth/runner/internal/workspace"
)

// diff returns the plan as git diff --binary would.
func (p *plan) diff() (string, error) {
	// A move is shown as a rename if its source no longer exists and its target
	// did not exist before.
	sources, renamed := map[*file]*file{}, map[*file]bool{}
	for _, f := range p.order {
		if from := p.origin(f); from != nil && !from.After.Exists && !f.Before.Exists {
			sources[f], renamed[from] = from, true
		}
	}
	var b strings.Builder
	var errs []error
	for _, f := range p.order {
		before := f.Before
		if before.Mode.IsDir() {
			before = workspace.State{}
		}
		switch from := sources[f]; {
		case from != nil:
			errs = append(errs, writeDiff(&b, from.Path, f.Path, from.Before, f.After))
		case renamed[f], gitMode(before) == gitMode(f.After) && before.Content == f.After.Content:
		case before.Exists && f.After.Exists && before.IsLink() != f.After.IsLink():
			errs = append(errs, writeDiff(&b, f.Path, f.Path, before, workspace.State{}), writeDiff(&b, f.Path, f.Path, workspace.State{}, f.After))
		default:
			errs = append(errs, writeDiff(&b, f.Path, f.Path, before, f.After))
		}
	}
	return b.String(), errors.Join(errs...)
}

func writeDiff(b *strings.Builder, from, to string, before, after workspace.State) error {
	oldLabel, newLabel := quote("a/"+from), quote("b/"+to)
	fmt.Fprintf(b, "diff --git %s %s\n", oldLabel, newLabel)
	var sameMode string
	switch {
	case !before.Exists:
		oldLabel = "/dev/null"
		fmt.Fprintf(b, "new file mode %s\n", gitMode(after))
	case !after.Exists:
		newLabel = "/dev/null"
		fmt.Fprintf(b, "deleted file mode %s\n", gitMode(before))
	case gitMode(before) != gitMode(after):
		fmt.Fprintf(b, "old mode %s\nnew mode %s\n", gitMode(before), gitMode(after))
	default:
		sameMode = " " + gitMode(after)
	}
	if from != to {
		fmt.Fprintf(b, "rename from %s\nrename to %s\n", quote(from), quote(to))
	}
	if before.Content == after.Content {
		return nil
	}
	if strings.Contains(before.Content, "\x00") || strings.Contains(after.Content, "\x00") {
		fmt.Fprintf(b, "index %x..%x%s\n", blobID(before), blobID(after), sameMode)
		return writeBinary(b, after.Content)
	}
	if after.IsLink() && before.Exists {
		fmt.Fprintf(b, "index %.4x..%.4x%s\n", blobID(before), blobID(after), sameMode)
	}
	hunks, err := udiff.ToUnified(endLabel(oldLabel), endLabel(newLabel), before.Content,
		lineEdits(before.Content, after.Content), udiff.DefaultContextLines)
	b.WriteString(hunks)
	return err
}

func gitMode(s workspace.State) string {
	switch {
	case !s.Exists:
		return ""
	case s.IsLink():
		return "120000"
	case s.Mode&0o100 != 0:
		return "100755"
	default:
		return "100644"
	}
}

func blobID(s workspace.State) (id [sha1.Size]byte) {
	if s.Exists {
		id = sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(s.Content), s.Content))
	}
	return id
}

// quote writes an unusual name as git does.
func quote(name string) string {
	var b strings.Builder
	valid := utf8.ValidString(name)
	for _, c := range []byte(name) {
		switch {
		case c == '"', c == '\\':
			b.Write([]byte{'\\', c})
		case c < ' ', c == 0x7f, c >= utf8.RuneSelf && !valid:
			fmt.Fprintf(&b, `\%03o`, c)
		default:
			b.WriteByte(c)
		}
	}
	if b.Len() == len(name) && !strings.HasSuffix(name, " ") {
		return name
	}
	return `"` + b.String() + `"`
}

// endLabel shows where a name with spaces ends.
func endLabel(label string) string {
	if strings.Contains(label, " ") {
		return label + "\t"
	}
	return label
}

// writeBinary writes content deflated, in git's base 85. Each line starts with
// a letter for its length.
func writeBinary(b *strings.Builder, content string) error {
	const (
		lengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
		digits  = "0123456789" + lengths + "!#$%&()*+-;<=>?@^_`{|}~"
	)
	var packed bytes.Buffer
	z := zlib.NewWriter(&packed)
	if _, err := z.Write([]byte(content)); err != nil {
		return err
	}
	if err := z.Close(); err != nil {
		return err
	}
	fmt.Fprintf(b, "GIT binary patch\nliteral %d\n", len(content))
	for line := range slices.Chunk(packed.Bytes(), len(lengths)) {
		b.WriteByte(lengths[len(line)-1])
		for group := range slices.Chunk(line, 4) {
			var word [4]byte
			copy(word[:], group)
			encoded := []byte("!!!!!") // zero, which ascii85 would shorten
			if word != [4]byte{} {
				ascii85.Encode(encoded, word[:])
			}
			for _, c := range encoded {
				b.WriteByte(digits[c-'!'])
			}
		}
		b.WriteByte('\n')
	}
	b.WriteByte('\n')
	return nil
}

// lineEdits returns the edits that turn before into after. udiff stops minimizing
// after 100 differences, so it is given only the ranges between lines that are
// clearly unchanged.
func lineEdits(before, after string) []udiff.Edit {
	var edits []udiff.Edit
	var last fixedLine
	for _, next := range append(fixedLines(before, after), fixedLine{len(before), len(after)}) {
		if a, b := before[last.before:next.before], after[last.after:next.after]; a != b {
			for _, e := range udiff.Lines(a, b) {
				edits = append(edits, udiff.Edit{Start: last.before + e.Start, End: last.before + e.End, New: e.New})
			}
		}
		last = next
	}
	return edits
}

// A fixedLine is where one line starts in each of two texts.
type fixedLine struct{ before, after int }

// fixedLines returns the longest run of lines that are once in each text, and
// in the same order.
func fixedLines(before, after string) []fixedLine {
	inBefore, inAfter := uniqueLines(before), uniqueLines(after)
	type link struct {
		fixedLine
		previous *link
	}
	var tails []*link // of the best run of each length
	for line := range strings.Lines(before) {
		at, ok := inAfter[line]
		if !ok || at < 0 || inBefore[line] < 0 {
			continue
		}
		l := &link{fixedLine: fixedLine{inBefore[line], at}}
		n := sort.Search(len(tails), func(i int) bool { return tails[i].after > at })
		if n > 0 {
			l.previous = tails[n-1]
		}
		if n == len(tails) {
			tails = append(tails, nil)
		}
		tails[n] = l
	}
	if len(tails) == 0 {
		return nil
	}
	var run []fixedLine
	for l := tails[len(tails)-1]; l != nil; l = l.previous {
		run = append(run, l.fixedLine)
	}
	slices.Reverse(run)
	return run
}

// uniqueLines maps each line to its offset, or to -1 if it is there twice.
func uniqueLines(text string) map[string]int {
	offsets := map[string]int{}
	offset := 0
	for line := range strings.Lines(text) {
		if _, seen := offsets[line]; seen {
			offsets[line] = -1
		} else {
			offsets[line] = offset
		}
		offset += len(line)
	}
	return offsets
}
