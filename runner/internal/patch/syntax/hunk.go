package syntax

import (
	"regexp"
	"strconv"
	"strings"
)

var (
	numbers    = regexp.MustCompile(`^@@+ *-(\d{1,9})(?:, ?(\d{1,9}))? +\+\d{1,9}(?:, ?(\d{1,9}))? *(?:@@+|$)`)
	opener     = regexp.MustCompile("^\\s*(```+|~~~+)|<<-?\\s*['\"]?(\\w+)")
	commitLine = regexp.MustCompile(`^(From|commit) [0-9a-f]{40}`)
)

// counts are how many lines a hunk has on each side.
type counts struct{ old, new int }

// take subtracts a line of a hunk.
func (c *counts) take(line string) {
	if !hasPrefix(line, "+", `\`) {
		c.old--
	}
	if !hasPrefix(line, "-", `\`) {
		c.new--
	}
}

// readHeader adds to h what an @@ line says, and returns the counts that it claims.
func (h *Hunk) readHeader(line string) (claimed counts) {
	line = strings.TrimSpace(line)
	anchor := strings.TrimSuffix(strings.TrimPrefix(line, "@@"), "@@")
	if m := numbers.FindStringSubmatch(line); m != nil {
		anchor = line[len(m[0]):]
		claimed = counts{number(m[2]), number(m[3])}
		h.Numbered, h.Start = true, number(m[1])
		if claimed.old > 0 {
			h.Start = max(h.Start-1, 0)
		}
	}
	if anchor = strings.TrimSpace(anchor); strings.Trim(anchor, ".…") != "" {
		h.Anchors = append(h.Anchors, anchor)
	}
	return claimed
}

// number reads the digits of a count, which is 1 if left out.
func number(digits string) int {
	n, err := strconv.Atoi(digits)
	if err != nil {
		return 1
	}
	return n
}

// readLines adds lines to h. Each must satisfy [isBody].
func (h *Hunk) readLines(lines []string) {
	for _, line := range lines {
		switch {
		case isBlank(line), line[0] == '\t':
			h.Lines = append(h.Lines, Line{Kind: Context, Text: line})
		case line[0] != '\\':
			h.Lines = append(h.Lines, Line{Kind: Kind(line[0]), Text: line[1:]})
		case len(h.Lines) > 0:
			h.Lines[len(h.Lines)-1].NoEOL, h.AtEnd = true, true
		}
	}
}

// isBody reports whether line can be part of a hunk. Context that is blank or
// starts with a tab may have lost its space.
func isBody(line string) bool { return isBlank(line) || hasPrefix(line, " ", "+", "-", `\ `, "\t") }

func isBlank(line string) bool { return line == "" || line == "\r" }

// trimBlank drops the blank lines that only set a hunk apart from what follows.
func trimBlank(lines []string) []string {
	for len(lines) > 0 && isBlank(lines[len(lines)-1]) {
		lines = lines[:len(lines)-1]
	}
	return lines
}

const prefixAdvice = "each line of a hunk must start with a space (context), - (removed) or + (added)"
