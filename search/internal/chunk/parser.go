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
