package grep

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
)

// A pattern is a regular expression that can be matched against a piece of a
// line. It has a form for each kind of piece, as ^ and $ match only in some.
type pattern struct {
	whole, first, middle, last *regexp.Regexp
}

func compile(expr string) (*pattern, error) {
	tree, err := syntax.Parse(expr, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w; put a backslash before any of ()[]{}*+?.|^$\\ that stands for itself "+
			"(look-around and back-references are not supported)", err)
	}
	if hasLineFeed(tree) {
		return nil, errors.New("the pattern contains a line break, but lines are matched one at a time; search for one line of it")
	}
	starts := []syntax.Op{syntax.OpBeginLine, syntax.OpBeginText}
	ends := []syntax.Op{syntax.OpEndLine, syntax.OpEndText}
	var p pattern
	var errs [4]error
	p.whole, errs[0] = regexp.Compile(expr)
	p.first, errs[1] = regexp.Compile(without(tree, ends).String())
	p.middle, errs[2] = regexp.Compile(without(tree, slices.Concat(starts, ends)).String())
	p.last, errs[3] = regexp.Compile(without(tree, starts).String())
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	return &p, nil
}

// forPiece returns the form for a piece that starts its line, ends it, or both.
func (p *pattern) forPiece(at piece) *regexp.Regexp {
	switch {
	case at.first && at.last:
		return p.whole
	case at.first:
		return p.first
	case at.last:
		return p.last
	}
	return p.middle
}

// without returns a copy of tree in which ops never match.
func without(tree *syntax.Regexp, ops []syntax.Op) *syntax.Regexp {
	if slices.Contains(ops, tree.Op) {
		return &syntax.Regexp{Op: syntax.OpNoMatch}
	}
	clone := *tree
	clone.Sub = nil
	for _, sub := range tree.Sub {
		clone.Sub = append(clone.Sub, without(sub, ops))
	}
	return &clone
}

func hasLineFeed(tree *syntax.Regexp) bool {
	return tree.Op == syntax.OpLiteral && slices.Contains(tree.Rune, '\n') || slices.ContainsFunc(tree.Sub, hasLineFeed)
}
