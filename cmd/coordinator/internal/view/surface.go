package view

import (
	"bytes"
	"io"
	"os"
	"reflect"
	"strings"

	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"
)

// The size of a terminal that reports none.
const defaultWidth, defaultHeight = 80, 24

// A surface is an output stream. It buffers text until flush, so that a terminal never shows half a
// change, and writes nothing after a write error.
type surface struct {
	w     io.Writer
	fd    int // of the terminal, or -1
	color bool

	// beside is a surface that may share a screen with this one, as standard
	// error does when standard output is piped to tee.
	beside *surface

	region  region
	erased  bool // lasting text has pushed the region out since the last flush
	started bool // lasting text has been printed
	midLine bool // and it ends within a line
	pending bytes.Buffer
	err     error
}

func newSurface(w io.Writer) *surface {
	if w == nil {
		w = io.Discard
	}
	s := &surface{w: w, fd: -1}
	if f, ok := w.(interface{ Fd() uintptr }); ok && os.Getenv("TERM") != "dumb" && term.IsTerminal(int(f.Fd())) {
		s.fd = int(f.Fd())
		s.color = os.Getenv("NO_COLOR") == ""
	}
	return s
}

// sameDestination reports whether text written to a and b lands in one place.
func sameDestination(a, b io.Writer) bool {
	fileA, okA := a.(*os.File)
	fileB, okB := b.(*os.File)
	if !okA || !okB {
		return a != nil && reflect.ValueOf(a).Comparable() && a == b
	}
	infoA, errA := fileA.Stat()
	infoB, errB := fileB.Stat()
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func (s *surface) isTerminal() bool { return s.fd >= 0 }

// page describes the surface as it is now. Asking each time follows a resize
// without a signal handler.
func (s *surface) page() page {
	if !s.isTerminal() {
		return page{}
	}
	width, height, err := term.GetSize(s.fd)
	if err != nil || width <= 0 || height <= 0 {
		width, height = defaultWidth, defaultHeight
	}
	return page{width: width, height: height, color: s.color}
}

// paragraph prints rows, set off from earlier ones by an empty line.
func (s *surface) paragraph(rows ...string) {
	if s.started && len(rows) > 0 {
		s.lines("")
	}
	s.lines(rows...)
}

// lines prints rows right under the earlier ones.
func (s *surface) lines(rows ...string) {
	for _, row := range rows {
		s.endLine()
		s.print(row + "\n")
	}
	if s.beside != nil {
		s.flush()
	}
}

// print adds permanent text, where the transient region was.
func (s *surface) print(text string) {
	if text == "" {
		return
	}
	if s.beside != nil {
		s.beside.draw(nil)
		s.beside.flush()
	}
	if erase := s.region.erase(); erase != "" {
		s.pending.WriteString(erase)
		s.erased = true
	}
	s.pending.WriteString(text)
	s.started, s.midLine = true, !strings.HasSuffix(text, "\n")
}

// endLine ends a line that print left open.
func (s *surface) endLine() {
	if s.midLine {
		s.print("\n")
	}
}

// displaced reports whether the region has been erased, and so would flicker unless it is drawn
// before flush.
func (s *surface) displaced() bool { return s.erased }

// draw makes rows the content of the transient region.
func (s *surface) draw(rows []string) {
	if len(rows) == 0 {
		s.pending.WriteString(s.region.erase())
		return
	}
	p := s.page()
	s.pending.WriteString(s.region.draw(rows, p.width, p.height))
}

func (s *surface) flush() {
	if s.err == nil && s.pending.Len() > 0 {
		_, s.err = s.pending.WriteTo(s.w)
	}
	s.pending.Reset()
	s.erased = false
}

// eraseBelow clears the cursor's row and all under it. It steps right first,
// because tmux saves the screen to its history when it is cleared from the top
// left corner.
const eraseBelow = "\r" + ansi.CUF1 + ansi.EraseScreenBelow + "\r" + ansi.EraseLineRight

// A region is the part of a terminal, under the permanent text, that is redrawn.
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

// erase removes the region, and leaves the cursor where permanent text goes on.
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
	r.hidden = hidden
	if hidden {
		return ansi.HideCursor
	}
	return ansi.ShowCursor
}

// last returns the last n rows, or all if there are fewer.
func last(rows []string, n int) []string {
	return rows[len(rows)-min(max(n, 0), len(rows)):]
}
