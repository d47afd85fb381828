// Package grep implements the rg helper.
//
// The package itself chooses the files, detects their encodings and formats the
// lines. Only the matching is left to ripgrep, or to Go's regexp where an image
// lacks it, so both give the same output.
package grep

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/berth/berth/internal/charset"
	"github.com/berth/berth/internal/helper"
)

// Files are searched in batches, which fit on a command line.
const (
	maxBatchFiles = 2000
	maxBatchBytes = 96 << 10
)

// Search returns the lines that match as "path:line:text", in order of path, or
// "" if there are none. Relative paths start at root.
//
// In a directory it searches hidden files, but not .git, links, or files that are
// ignored, binary or unreadable. A file named by args.Path is always searched.
func Search(ctx context.Context, root string, args helper.RgArgs) (string, error) {
	program, err := exec.LookPath("rg")
	if err != nil {
		program = ""
	}
	return searchWith(ctx, program, root, args)
}

// A search is one call of [Search].
type search struct {
	args    helper.RgArgs
	program string   // ripgrep, or "" to do without
	pattern *pattern // nil if only ripgrep understands it
	out     *output

	batch      []file // all in one encoding
	batchBytes int
}

// A file is one to search.
type file struct {
	abs   string
	shown string // its path in the output
	enc   charset.Encoding
}

func searchWith(ctx context.Context, program, root string, args helper.RgArgs) (string, error) {
	if args.Pattern == "" {
		return "", errors.New("the pattern is empty; give a regular expression, or list files with glob")
	}
	s := search{args: args, program: program, out: newOutput(args.MaxLines)}
	var err error
	if s.pattern, err = compile(args.Pattern); err != nil && !s.ripgrepAccepts(ctx) {
		return "", errors.Join(ctx.Err(), err)
	}
	if strings.ContainsRune(args.Pattern, 0) {
		s.program = "" // no argument can hold a NUL
	}
	err = eachFile(ctx, root, args, func(f file) error { return s.add(ctx, f) })
	if err == nil {
		err = s.flush(ctx)
	}
	if err != nil && !errors.Is(err, errFull) {
		return "", err
	}
	return s.out.String(), nil
}

func (s *search) add(ctx context.Context, f file) error {
	if len(s.batch) > 0 && (f.enc != s.batch[0].enc || len(s.batch) == maxBatchFiles || s.batchBytes > maxBatchBytes) {
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	s.batch = append(s.batch, f)
	s.batchBytes += len(f.abs)
	return nil
}

// flush searches the batch.
func (s *search) flush(ctx context.Context) error {
	batch := s.batch
	s.batch, s.batchBytes = nil, 0
	if len(batch) == 0 {
		return nil
	}
	if s.program != "" {
		before := s.out.lines
		err := s.ripgrep(ctx, batch)
		if !errors.Is(err, errRipgrep) {
			return err
		}
		if s.pattern == nil || s.out.lines > before {
			return fmt.Errorf("%w; try a simpler pattern or a narrower path", err)
		}
		// Go accepts patterns that some ripgreps refuse, such as `a\/b` and `f() {`.
		s.program = ""
	}
	return s.scan(ctx, batch)
}
