package view

import (
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// eraseBelow clears the cursor's row and all under it. It steps right first,
// because tmux saves the screen to its history when it is cleared from the top
// left corner.
const eraseBelow = "\r" + ansi.CUF1 + ansi.EraseScreenBelow + "\r" + ansi.EraseLineRight

// A region is the part of a terminal, under the lasting text, that is redrawn.
// Its methods return what to write to the terminal.
//
// Between frames the cursor rests on an empty row above the region. Erasing
// therefore counts no rows, and stays right when a resize has rewrapped them or
// the terminal has echoed a key.
type region struct {
	frame string // what is on the screen

	// ownCursor says that the rows draw a cursor, so the terminal's is hidden.
	ownCursor, hidden bool
}

// draw replaces the region with the last rows that fit.
func (r *region) draw(rows []string, width, height int) string {
	rows = last(rows, height-1)
	if len(rows) == 0 {
		return r.erase()
	}
	// With wrapping off, a row takes one line even where the terminal
	// disagrees with us about the width of a character.
	var b strings.Builder
	b.WriteString(eraseBelow + ansi.ResetModeAutoWrap)
	for _, row := range rows {
		b.WriteString("\r\n" + ansi.Truncate(row, width, "…"))
	}
	b.WriteString("\r" + ansi.CursorUp(len(rows)) + ansi.SetModeAutoWrap)
	if b.String() == r.frame {
		return ""
	}
	r.frame = b.String()
	return r.hideCursor(r.ownCursor) + r.frame
}

// erase removes the region, and leaves the cursor where lasting text goes on.
func (r *region) erase() string {
	if r.frame == "" {
		return ""
	}
	r.frame = ""
	return eraseBelow + r.hideCursor(false)
}

func (r *region) hideCursor(hidden bool) string {
	if hidden == r.hidden {
		return ""
	}
	if r.hidden = hidden; hidden {
		return ansi.HideCursor
	}
	return ansi.ShowCursor
}

// last returns the last n rows, or all if there are fewer.
func last(rows []string, n int) []string {
	return rows[len(rows)-min(max(n, 0), len(rows)):]
}
