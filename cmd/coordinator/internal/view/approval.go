package view

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/plain"
)

// request lays out a call that waits for approval. Nothing is folded or left
// out, and each row stands behind a bar that the arguments can't forge.
func (p page) request(tag string, e *coordinator.ApprovalRequested) []string {
	rows := []string{indent + tag + p.paint(yellow, "? ") + p.paint(bold, visible(e.Helper)) + " needs approval"}
	for _, line := range arguments(e.Args) {
		bar := "┃ "
		for _, row := range p.split(line, len(indent)+2) {
			rows = append(rows, indent+p.paint(yellow, bar)+row)
			bar = "┆ " // the line goes on
		}
	}
	return rows
}

func (p page) verdict(tag, helper string, e *coordinator.ApprovalResolved) []string {
	s, mark, text := red, "✗", "Denied"
	if e.Allow {
		s, mark, text = green, "✓", "Allowed"
	}
	return p.prose(indent+tag+p.paint(s, mark)+" ", normal, join(text+" "+visible(helper), plain.Line(e.Reason)))
}

// arguments returns the lines that spell out a JSON array: each value under its
// path, in the order given, with repeated keys kept.
func arguments(args string) []string {
	var values []json.RawMessage
	if !utf8.ValidString(args) || json.Unmarshal([]byte(args), &values) != nil {
		return []string{visible(args)}
	}
	if len(values) == 0 {
		return []string{"(no arguments)"}
	}
	var lines []string
	for i, value := range values {
		name := "argument " + strconv.Itoa(i+1)
		if value[0] != '{' || string(value) == "{}" {
			lines = append(lines, field(name, value)...)
			continue
		}
		// The value is valid JSON, so the decoder can't fail.
		members := json.NewDecoder(strings.NewReader(string(value)))
		_, _ = members.Token()
		for members.More() {
			var member json.RawMessage
			token, _ := members.Token()
			_ = members.Decode(&member)
			key, _ := token.(string)
			if key == "" || strings.ContainsFunc(key, func(r rune) bool { return !isWordy(r) && r != '_' }) {
				key = strconv.Quote(key)
			}
			if len(values) > 1 {
				key = name + ", " + key
			}
			lines = append(lines, field(visible(key), member)...)
		}
	}
	return lines
}

// field shows a string as its text, and any other value as JSON.
func field(name string, value json.RawMessage) []string {
	var text string
	if value[0] != '"' || json.Unmarshal(value, &text) != nil || strings.TrimSpace(text) == "" {
		return []string{name + ": " + visible(string(value))}
	}
	if !strings.Contains(text, "\n") {
		return []string{name + ": " + visible(text)}
	}
	lines := []string{name + ":"}
	for line := range strings.SplitSeq(text, "\n") {
		lines = append(lines, indent+visible(line))
	}
	return lines
}

// visible spells out the characters that a terminal would obey or hide.
func visible(text string) string {
	var b strings.Builder
	for i := 0; i < len(text); {
		r, size := utf8.DecodeRuneInString(text[i:])
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, "‹0x%02X›", text[i])
		case r < ' ':
			b.WriteRune('␀' + r) // Unicode's pictures are in the order of the controls
		case r >= '␀' && r <= '␟', r == '‹', !unicode.IsPrint(r),
			unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point):
			fmt.Fprintf(&b, "‹%U›", r)
		default:
			b.WriteRune(r)
		}
		i += size
	}
	return b.String()
}
