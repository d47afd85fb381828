// Package grep implements the rg helper.
//
// The package itself chooses the files, detects their encodings and formats the
// lines. Only the matching is left to an engine: ripgrep, or Go's regexp if the
// image lacks ripgrep or ripgrep refuses the pattern. Both give output in the same
// form.
package grep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/berth/berth/internal/charset"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/ignore"
	"github.com/berth/berth/internal/plain"
)

// Files are searched in batches, which fit on a command line.
const (
	maxBatchFiles = 2000
	maxBatchBytes = 96 << 10
)

// The notes that say that Go's regexp was used.
const (
	goSyntax = `rg used Go's regular expressions, in which \w, \d, \s and \b know only ASCII, ` +
		`\< and \> are plain characters, and classes don't nest or combine`
	noRipgrepNote = "The sandbox has no ripgrep, so " + goSyntax + "."
	refusedNote   = goSyntax + ", because ripgrep could not run the pattern (%s)."

	// maxReason bounds how much of ripgrep's error a note quotes.
	maxReason = 200
)

// Search returns the lines that match as "path:line:text", in order of path, or
// "" if there are none. Relative paths start at root.
//
// In a directory it searches hidden files, but not .git, links, or files that are
// ignored, binary or unreadable. A file named by args.Path is always searched.
//
// One engine matches all files of a call. If that is Go's regexp although ripgrep
// is installed, or ripgrep could read the pattern differently, note is told.
func Search(ctx context.Context, root string, args helper.RgArgs, note func(string)) (string, error) {
	program, err := exec.LookPath("rg")
	if err != nil {
		program = ""
	}
	return searchWith(ctx, program, root, args, note)
}

// A search is one call of [Search].
type search struct {
	args    helper.RgArgs
	program string   // the path of ripgrep, or "" to use Go's regexp
	pattern *pattern // nil if Go can't compile it; with ripgrep, it only finds the match in a long line
	out     *output

	batch      []file // all in one encoding
	batchBytes int
}

// A file is a file to search.
type file struct {
	abs   string
	shown string // its path in the output
	enc   charset.Encoding
}

func searchWith(ctx context.Context, program, root string, args helper.RgArgs, note func(string)) (string, error) {
	if args.Pattern == "" {
		return "", errors.New("the pattern is empty; give a regular expression, or list files with glob")
	}
	s := search{args: args, program: program, out: newOutput(args.MaxLines)}
	if err := s.chooseEngine(ctx, note); err != nil {
		return "", err
	}
	err := eachFile(ctx, root, args, func(f file) error { return s.add(ctx, f) })
	if err == nil {
		err = s.flush(ctx)
	}
	if err != nil && !errors.Is(err, errFull) {
		return "", err
	}
	return s.out.String(), nil
}

// chooseEngine decides, before any file is searched, whether ripgrep or Go's
// regexp matches the pattern. It clears s.program to choose Go's.
func (s *search) chooseEngine(ctx context.Context, note func(string)) error {
	var compileErr error
	s.pattern, compileErr = compile(s.args.Pattern)
	if s.program == "" {
		if compileErr == nil && dependsOnEngine(s.args.Pattern) {
			note(noRipgrepNote)
		}
		return compileErr
	}
	// Go accepts patterns that some versions of ripgrep refuse, such as `a\/b` and `f() {`.
	refusal := s.tryRipgrep(ctx)
	switch {
	case refusal == nil:
		return nil
	case ctx.Err() != nil || compileErr != nil:
		return errors.Join(ctx.Err(), compileErr)
	}
	s.program = ""
	note(fmt.Sprintf(refusedNote, plain.Head(refusal.Error(), maxReason)))
	return nil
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
	if s.program == "" {
		return s.scan(ctx, batch)
	}
	err := s.ripgrep(ctx, batch)
	if errors.Is(err, errRipgrep) {
		return fmt.Errorf("%w; try a simpler pattern or a narrower path", err)
	}
	return err
}

const (
	defaultMaxLines = 500
	maxOutputBytes  = 16 << 20 // whatever maxLines says
)

// errFull ends a search that has found more than it may return.
var errFull = errors.New("the output is full")

// An output collects the lines of a result.
type output struct {
	strings.Builder
	lines, maxLines uint
}

func newOutput(maxLines uint) *output {
	return &output{maxLines: cmp.Or(maxLines, defaultMaxLines)}
}

func (o *output) addFile(f file) error { return o.add(showPath(f.shown)) }

func (o *output) addMatch(f file, number int, text string) error {
	// A carriage return would hide the text before it, which may be the match.
	text = plain.Text(strings.ReplaceAll(text, "\r", " "))
	return o.add(showPath(f.shown) + ":" + strconv.Itoa(number) + ":" + text)
}

func (o *output) add(line string) error {
	switch {
	case o.lines == o.maxLines:
		fmt.Fprintf(o, "[cut at %d lines; to see more, raise maxLines or narrow the pattern, path or glob]\n", o.lines)
		return errFull
	case o.Len() > maxOutputBytes:
		fmt.Fprintf(o, "[cut at %d MiB; to see more, narrow the pattern, path or glob]\n", maxOutputBytes>>20)
		return errFull
	}
	o.lines++
	o.WriteString(line)
	o.WriteByte('\n')
	return nil
}

// showPath quotes a path that is not one line of plain text.
func showPath(path string) string {
	if plain.Line(path) != path {
		return strconv.Quote(path)
	}
	return path
}

// eachFile visits the files that args select, in order of path.
func eachFile(ctx context.Context, root string, args helper.RgArgs, visit func(file) error) error {
	if !doublestar.ValidatePattern(args.Glob) {
		return fmt.Errorf("glob %s is not valid; close each [ and {, or put a backslash before it", args.Glob)
	}
	given := cmp.Or(args.Path, ".")
	start := filepath.Clean(given)
	if !filepath.IsAbs(start) {
		start = filepath.Join(root, start)
	}
	head := make([]byte, charset.HeadSize)
	info, err := os.Stat(start)
	switch {
	case err != nil:
		return pathError(given, err)
	case info.Mode().IsRegular():
		enc, _, err := sniff(start, head)
		if err != nil {
			return pathError(given, err)
		}
		return visit(file{abs: start, shown: filepath.Clean(given), enc: enc})
	case !info.IsDir():
		return fmt.Errorf("%s is neither a regular file nor a directory; use grep in bash, with a timeout", given)
	}

	dir, err := filepath.Rel(root, start)
	if err != nil || !filepath.IsLocal(dir) {
		root, dir = start, "."
	}
	err = ignore.Walk(ctx, root, dir, func(e ignore.Entry) error {
		below := strings.TrimPrefix(e.Path, dir+"/")
		f := file{abs: filepath.Join(start, below), shown: filepath.Join(given, below)}
		if !e.Type().IsRegular() || !selects(args.Glob, e.Path, below, f.abs) {
			return nil
		}
		if enc, isText, err := sniff(f.abs, head); err == nil && isText {
			f.enc = enc
			return visit(f)
		}
		return nil
	})
	if _, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError(given, err)
	}
	return err
}

func pathError(given string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("%s: %w; path takes one readable file or directory, and glob takes wildcards", given, err)
}

// selects reports whether a glob selects a file, given the alternative paths of
// that file. A glob with no slash matches names at any depth. One that starts with
// "!" selects all but the files and directories that it matches.
func selects(glob string, paths ...string) bool {
	if glob == "" {
		return true
	}
	glob, negated := strings.CutPrefix(glob, "!")
	glob, isDir := strings.CutSuffix(glob, "/")
	if !strings.Contains(glob, "/") {
		glob = "**/" + glob
	}
	glob = strings.TrimPrefix(glob, "./")
	for _, path := range paths {
		if filepath.IsAbs(path) != filepath.IsAbs(glob) {
			continue
		}
		if !isDir && doublestar.MatchUnvalidated(glob, path) ||
			(isDir || negated) && doublestar.MatchUnvalidated(glob+"/**/*", path) {
			return !negated
		}
	}
	return negated
}

// sniff detects a file's encoding from its first bytes. Any content that needs no
// conversion is reported as UTF-8.
func sniff(path string, head []byte) (enc charset.Encoding, isText bool, err error) {
	f, err := open(path)
	if err != nil {
		return charset.UTF8, false, err
	}
	defer f.Close()
	n, err := f.Read(head)
	if err != nil && !errors.Is(err, io.EOF) {
		return charset.UTF8, false, err
	}
	enc, isText = charset.Sniff(head[:n])
	if !isText || enc == charset.MostlyUTF8 {
		enc = charset.UTF8
	}
	return enc, isText, nil
}

// open does not block, should the file have become a FIFO since it was listed.
func open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
