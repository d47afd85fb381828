package chunk

import (
	"context"
	"errors"
	"runtime"
	"time"

	sitter "github.com/smacker/go-tree-sitter"
	"golang.org/x/sys/unix"
)

const (
	// maxParsed is the size of the largest file that is parsed. The worst input
	// known takes about 800 bytes of memory for each of its own, so 400 MB.
	maxParsed = 512 << 10
	// parseBudget is the processor time that one file may take. It is not wall
	// time, so that a busy machine splits a file as an idle one does.
	parseBudget = 2 * time.Second
	// parseStep is how long the parser runs between looks at the budget and
	// the context.
	parseStep = 100 * time.Millisecond
)

// A parser runs tree-sitter within a budget.
type parser struct {
	budget time.Duration
	sitter *sitter.Parser // nil before the first file, and after an abandoned one
}

// parse returns the syntax tree of text, which the caller must close, or false
// if text is too large, or ctx or the budget ends first.
func (p *parser) parse(ctx context.Context, grammar *sitter.Language, text string) (*sitter.Tree, bool) {
	if len(text) > maxParsed {
		return nil, false
	}
	if p.sitter == nil {
		p.sitter = sitter.NewParser()
	}
	p.sitter.SetOperationLimit(int(min(parseStep, p.budget).Microseconds()))
	p.sitter.SetLanguage(grammar)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	source, deadline := []byte(text), threadTime()+p.budget
	for ctx.Err() == nil && threadTime() < deadline {
		// Each call resumes the one before. The binding must not see ctx end:
		// if that happens just after a parse, it refuses all later ones.
		tree, err := p.sitter.ParseCtx(context.WithoutCancel(ctx), nil, source)
		if !errors.Is(err, sitter.ErrOperationLimit) {
			return tree, err == nil
		}
	}
	p.close()
	return nil, false
}

func (p *parser) close() {
	if p.sitter != nil {
		p.sitter.Close()
		p.sitter = nil
	}
}

// threadTime returns the processor time that the calling thread has used. On a
// system that does not count it, it advances with the wall clock.
func threadTime() time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t); err != nil {
		return time.Duration(time.Now().UnixNano())
	}
	return time.Duration(t.Nano())
}

// A node is a syntax node with its file's text. It may be absent, as any part
// of a declaration is after a syntax error; its parts are then absent too.
type node struct {
	syntax *sitter.Node
	source string
}

func (n node) exists() bool { return n.syntax != nil }

// kind returns the grammar's name for n.
func (n node) kind() string {
	if !n.exists() {
		return ""
	}
	return n.syntax.Type()
}

// text returns the source of n in the form of a name.
func (n node) text() string {
	if !n.exists() {
		return ""
	}
	return tidy(n.source[n.syntax.StartByte():n.syntax.EndByte()])
}

func (n node) field(name string) node {
	if n.exists() {
		n.syntax = n.syntax.ChildByFieldName(name)
	}
	return n
}

// count returns the number of n's children, leaving out punctuation and keywords.
func (n node) count() int {
	if !n.exists() {
		return 0
	}
	return int(n.syntax.NamedChildCount())
}

// child returns one of the children that count counts.
func (n node) child(i int) node {
	if i < 0 || i >= n.count() {
		return node{}
	}
	return node{n.syntax.NamedChild(i), n.source}
}

func (n node) last() node { return n.child(n.count() - 1) }

// unwrap applies step for as long as it finds a node, up to maxDepth times.
func (n node) unwrap(step func(node) node) node {
	for range maxDepth {
		inner := step(n)
		if !inner.exists() {
			break
		}
		n = inner
	}
	return n
}

// name returns the text of the field that most declarations keep their name in.
func (n node) name() string { return n.field("name").text() }

// whole describes n as a function, or a type with no members worth a chunk.
func (n node) whole() decl { return decl{role: major, name: n.name()} }

// container describes n as a class, or the like.
func (n node) container() decl {
	return decl{role: major, name: n.name(), body: n.field("body").syntax}
}
