package chat

import (
	"errors"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
)

// maxInput bounds a message, in bytes.
const maxInput = 1 << 20

const blanks = " \t\n"

var errTooLong = errors.New("a message can hold 1 MiB: put the text in a file, and name that")

// An editor holds the text being typed. It draws nothing: the view owns the
// screen, which is why no readline library fits.
type editor struct {
	before, after string    // the text on each side of the cursor
	begun         time.Time // of the first key of this text
}

func (e *editor) text() string { return e.before + e.after }

func (e *editor) empty() bool { return e.before == "" && e.after == "" }

// set replaces the text with one that wasn't just typed.
func (e *editor) set(text string) { *e = editor{before: text} }

// press applies a key that edits or moves, and ignores any other.
func (e *editor) press(k key) error {
	if e.empty() {
		e.begun = k.at
	}
	lineStart := strings.LastIndexByte(e.before, '\n') + 1
	lineRest, _, _ := strings.Cut(e.after, "\n")
	switch k.action {
	case insert:
		return e.insert(k.text)
	case newline:
		return e.insert("\n")
	case left:
		e.moveTo(lastCharacter(e.before))
	case right:
		e.moveTo(len(e.before) + firstCharacter(e.after))
	case wordLeft:
		e.moveTo(lastWord(e.before))
	case wordRight:
		rest := strings.TrimLeft(e.after, blanks)
		e.moveTo(len(e.text()) - len(rest) + strings.IndexAny(rest+" ", blanks))
	case home:
		e.moveTo(lineStart)
	case end:
		e.moveTo(len(e.before) + len(lineRest))
	case deleteLeft:
		e.before = e.before[:lastCharacter(e.before)]
	case deleteRight, deleteOrLeave:
		e.after = e.after[firstCharacter(e.after):]
	case deleteWord:
		e.before = e.before[:lastWord(e.before)]
	case deleteToStart:
		e.before = e.before[:lineStart]
	case deleteToEnd:
		e.after = e.after[len(lineRest):]
	default:
	}
	return nil
}

func (e *editor) insert(text string) error {
	if len(e.before)+len(text)+len(e.after) > maxInput {
		return errTooLong
	}
	e.before += text
	return nil
}

func (e *editor) moveTo(offset int) {
	text := e.text()
	e.before, e.after = text[:offset], text[offset:]
}

// firstCharacter returns the length of the first character, as a reader counts them.
func firstCharacter(text string) int {
	cluster, _ := ansi.FirstGraphemeCluster(text, ansi.GraphemeWidth)
	return len(cluster)
}

// lastCharacter returns the offset of the last character.
func lastCharacter(text string) int {
	if text == "" {
		return 0
	}
	start := strings.LastIndexByte(text[:len(text)-1], '\n') + 1
	for {
		n := firstCharacter(text[start:])
		if start+n == len(text) {
			return start
		}
		start += n
	}
}

// lastWord returns the offset of the last word.
func lastWord(text string) int {
	return strings.LastIndexAny(strings.TrimRight(text, blanks), blanks) + 1
}
