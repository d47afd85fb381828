package provider

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

const maxCalls = 1024

// chatCalls assembles streamed pieces into tool calls. The protocol assigns a piece to a call by
// its index, but servers omit, reuse and repeat indexes, ids and names. Each is therefore only a
// hint, as is whether the call's arguments are complete.
type chatCalls struct {
	list []*chatCall
}

// A callPiece is a [chatCallDelta] as text, with "" for what it lacks.
type callPiece struct {
	index, id, name, arguments string
}

type chatCall struct {
	index, id, name string
	arguments       argumentText
	extra           []json.RawMessage

	// A name that is repeated after complete arguments is either a duplicate or the start of
	// another call. Only further arguments can show which, so its extra content is held here.
	renamed   bool
	nextExtra []json.RawMessage
}

// add adds a piece to its call, and returns the text that it adds to the call's arguments.
func (cs *chatCalls) add(d chatCallDelta) Delta {
	p := callPiece{jsonText(d.Index), jsonText(d.ID), d.Function.Name, jsonText(d.Function.Arguments)}
	if p == (callPiece{index: p.index}) && !isSet(d.ExtraContent) {
		return Delta{}
	}
	at := cs.find(p)
	if at >= 0 && cs.list[at].resentIn(p) {
		p.arguments = ""
	}
	if at < 0 || cs.list[at].endedBy(p) {
		next := &chatCall{index: p.index}
		if at >= 0 && cs.list[at].renamed && p.name == "" {
			old := cs.list[at]
			next.id, next.name, next.extra, old.nextExtra = old.id, old.name, old.nextExtra, nil
		}
		at, cs.list = len(cs.list), append(cs.list, next)
	}
	cs.list[at].add(p, d.ExtraContent)
	return Delta{Kind: DeltaArguments, Text: p.arguments, Call: at}
}

// find returns the position of the call that p seems to belong to, or -1.
func (cs *chatCalls) find(p callPiece) int {
	atIndex := -1
	for i, c := range slices.Backward(cs.list) {
		if p.index != "" && c.index != "" && p.index != c.index {
			continue
		}
		if p.id == "" || p.id == c.id {
			return i
		}
		atIndex = max(atIndex, i)
	}
	if atIndex >= 0 {
		if c := cs.list[atIndex]; c.id == "" && !c.arguments.whole() || c.awaits(p) {
			return atIndex
		}
		return -1
	}
	if last := len(cs.list) - 1; last >= 0 && p.name == "" && (p.id == "" || p.id == cs.list[last].id) &&
		cs.list[last].awaits(p) {
		return last
	}
	return -1
}

// awaits reports whether p carries on c's unfinished arguments, although it
// comes under a fresh id or index.
func (c *chatCall) awaits(p callPiece) bool {
	if p.arguments == "" || c.arguments.whole() {
		return false
	}
	return p.name == "" || p.name == c.name && c.arguments.depth > 0 && !opensObject(p.arguments)
}

// resentIn reports whether p repeats the whole of c.
func (c *chatCall) resentIn(p callPiece) bool {
	return c.arguments.whole() && p.id != "" && p.id == c.id && p.arguments == c.arguments.String()
}

// endedBy reports whether p starts another call under c's id or index.
func (c *chatCall) endedBy(p callPiece) bool {
	if !c.arguments.whole() || c.name == "" {
		return false
	}
	if p.name != "" && p.name != c.name {
		return true
	}
	return (c.renamed || p.name != "") && strings.TrimSpace(p.arguments) != ""
}

func (c *chatCall) add(p callPiece, extra json.RawMessage) {
	c.id = cmp.Or(c.id, p.id)
	if p.name != c.name {
		c.name += p.name
	} else if p.name != "" && c.arguments.whole() {
		c.renamed = true
	}
	c.arguments.add(p.arguments)
	switch {
	case !isSet(extra):
	case c.renamed:
		c.nextExtra = append(c.nextExtra, extra)
	default:
		c.extra = append(c.extra, extra)
	}
}

// result gives each call an id of its own.
func (cs *chatCalls) result(e *endpoint) []Call {
	var calls []Call
	for _, c := range cs.list {
		extra := joinPieces(slices.Concat(c.extra, c.nextExtra))
		replay := e.keepFields(map[string]json.RawMessage{"extra_content": extra})
		calls = append(calls, Call{ID: c.id, Name: c.name, Arguments: c.arguments.String(), Replay: replay})
	}
	giveUniqueIDs(calls)
	return calls
}

// argumentText is a call's arguments so far. It follows their braces as they
// come, where parsing them again for each piece would take quadratic time.
type argumentText struct {
	text              strings.Builder
	depth             int
	opened            bool
	inString, escaped bool
}

func (a *argumentText) String() string { return a.text.String() }

// whole reports whether an object was opened and closed again.
func (a *argumentText) whole() bool { return a.opened && a.depth == 0 && !a.inString }

func (a *argumentText) add(piece string) {
	a.text.WriteString(piece)
	for _, r := range piece {
		switch {
		case a.escaped:
			a.escaped = false
		case r == '"':
			a.inString = !a.inString
		case a.inString:
			a.escaped = r == '\\'
		case r == '{':
			a.opened = true
			a.depth++
		case r == '}':
			a.depth--
		}
	}
}
