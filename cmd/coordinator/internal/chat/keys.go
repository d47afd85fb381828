package chat

import (
	"bytes"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"

	"github.com/berth/berth/internal/plain"
)

// An action is what a key asks for.
type action int

const (
	ignore action = iota
	insert
	submit
	newline
	complete
	escape
	interrupt
	deleteOrLeave
	left
	right
	wordLeft
	wordRight
	home
	end
	up
	down
	deleteLeft
	deleteRight
	deleteWord
	deleteToStart
	deleteToEnd
)

var bindings = map[string]action{
	"\r": submit, "\n": submit, "\x1b\r": newline, "\x1b\n": newline,
	"\t": complete, "\x1b": escape, "\x03": interrupt, "\x04": deleteOrLeave,
	"\x02": left, "\x1b[D": left, "\x1bOD": left,
	"\x06": right, "\x1b[C": right, "\x1bOC": right,
	"\x10": up, "\x1b[A": up, "\x1bOA": up,
	"\x0e": down, "\x1b[B": down, "\x1bOB": down,
	"\x1bb": wordLeft, "\x1b[1;5D": wordLeft, "\x1b[1;3D": wordLeft,
	"\x1bf": wordRight, "\x1b[1;5C": wordRight, "\x1b[1;3C": wordRight,
	"\x01": home, "\x1b[H": home, "\x1bOH": home, "\x1b[1~": home, "\x1b[7~": home,
	"\x05": end, "\x1b[F": end, "\x1bOF": end, "\x1b[4~": end, "\x1b[8~": end,
	"\x7f": deleteLeft, "\b": deleteLeft, "\x1b[3~": deleteRight,
	"\x17": deleteWord, "\x1b\x7f": deleteWord, "\x15": deleteToStart, "\x0b": deleteToEnd,
}

// maxSequence bounds a key's escape sequence.
const maxSequence = 32

// A key is one press, a run of typed text, or a paste.
type key struct {
	action action
	text   string
	at     time.Time // the earliest time at which it can have been pressed
}

// A decoder turns a terminal's bytes into keys, however they are split.
type decoder struct {
	rest    []byte // an unfinished character or sequence
	pasting bool
	paste   []byte // cut a byte past maxInput, so that the editor refuses it
}

func (d *decoder) write(p []byte) []key {
	var keys []key
	for d.rest = append(d.rest, p...); len(d.rest) > 0; {
		if d.pasting {
			text, done := d.takePaste()
			if !done {
				break
			}
			keys = append(keys, key{action: insert, text: text})
			continue
		}
		n := keyLength(d.rest)
		if n == 0 {
			break
		}
		text := string(d.rest[:n])
		d.rest = d.rest[n:]
		switch {
		case text == ansi.BracketedPasteStart:
			d.pasting = true
		case isText(text[0]):
			keys = append(keys, key{action: insert, text: plain.Text(text)})
		default:
			keys = append(keys, key{action: bindings[text]})
		}
	}
	return keys
}

// pause says that the bytes have stopped, which tells Esc from a sequence's start.
func (d *decoder) pause() []key {
	if d.pasting || string(d.rest) != "\x1b" {
		return nil
	}
	d.rest = nil
	return []key{{action: escape}}
}

// takePaste moves bytes to the paste, and returns its text once it has ended.
func (d *decoder) takePaste() (text string, done bool) {
	body, rest, done := bytes.Cut(d.rest, []byte(ansi.BracketedPasteEnd))
	if !done {
		n := max(len(body)-len(ansi.BracketedPasteEnd), 0)
		body, rest = body[:n], body[n:]
	}
	d.paste = append(d.paste, body[:min(len(body), maxInput+1-len(d.paste))]...)
	d.rest = rest
	if !done {
		return "", false
	}
	text, d.paste, d.pasting = string(d.paste), nil, false
	if len(text) > maxInput {
		return text, true
	}
	return plain.Text(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)), true
}

// keyLength measures the key that starts p, or returns 0 if it is unfinished.
func keyLength(p []byte) int {
	switch {
	case isText(p[0]):
		n := 0
		for n < len(p) && isText(p[n]) && utf8.FullRune(p[n:]) {
			_, size := utf8.DecodeRune(p[n:])
			n += size
		}
		return n
	case p[0] != ansi.ESC:
		return 1
	case len(p) == 1:
		return 0
	case p[1] != '[' && p[1] != 'O':
		if bindings[string(p[:2])] != ignore {
			return 2
		}
		return 1
	}
	for i := 2; i < len(p); i++ {
		if p[i] < ' ' || p[i] > '~' || i >= maxSequence {
			return i
		} else if p[i] >= '@' {
			return i + 1
		}
	}
	return 0
}

func isText(b byte) bool { return b >= ' ' && b != ansi.DEL }
