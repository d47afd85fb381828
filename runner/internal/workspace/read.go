package workspace

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/docker/go-units"

	"github.com/berth/berth/internal/charset"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/ignore"
)

const defaultMaxRead = 32 << 20

var (
	errTooLarge = errors.New("over the read limit")
	errBinary   = errors.New("binary file, not text; inspect it in bash, with od or base64")
)

// Read returns the exact text of a file or of some of its lines, or nil if there
// is no such file. Lines past the end are empty.
func (w Workspace) Read(ctx context.Context, args helper.ReadFileArgs) (*string, error) {
	if args.Path == "" {
		return nil, errNoPath
	}
	if args.EndLine != 0 && args.EndLine < args.StartLine {
		return nil, fmt.Errorf("%s: endLine %d is before startLine %d; both count from the top of the file",
			args.Path, args.EndLine, args.StartLine)
	}
	// Without O_NONBLOCK, opening a FIFO waits for a writer.
	f, err := os.OpenFile(w.Abs(args.Path), os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	} else if err != nil {
		if info, statErr := os.Stat(w.Abs(args.Path)); statErr == nil && !info.Mode().IsRegular() {
			return nil, notRegular(args.Path, info.Mode())
		}
		return nil, w.explain(args.Path, err)
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, w.explain(args.Path, err)
	}
	if !info.Mode().IsRegular() {
		return nil, notRegular(args.Path, info.Mode())
	}

	var (
		text   string
		enc    charset.Encoding
		limit  = cmp.Or(w.MaxRead, defaultMaxRead)
		advice = "read part of it with startLine and endLine"
	)
	if args.StartLine == 0 && args.EndLine == 0 {
		text, enc, err = readAll(contextReader{ctx, f}, info.Size(), limit)
	} else {
		text, enc, err = readLines(contextReader{ctx, f}, args.StartLine, args.EndLine, limit)
		advice = "ask for fewer lines"
	}
	if errors.Is(err, errTooLarge) {
		return nil, fmt.Errorf("%s is %s, and one read is limited to %s (--read-limit); %s, or search it with rg",
			args.Path, units.BytesSize(float64(info.Size())), units.BytesSize(float64(limit)), advice)
	} else if err != nil {
		return nil, w.explain(args.Path, err)
	}
	if enc != charset.UTF8 && w.Note != nil {
		w.Note(fmt.Sprintf("%s is %s and was decoded; writeFile would save it as UTF-8", args.Path, enc))
	}
	return &text, nil
}

// readAll takes size only as a hint: files grow, and those in /proc claim 0.
func readAll(r io.Reader, size, limit int64) (string, charset.Encoding, error) {
	if size > limit {
		return "", 0, errTooLarge
	}
	buf := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if n, err := buf.ReadFrom(io.LimitReader(r, limit+1)); err != nil {
		return "", 0, err
	} else if n > limit {
		return "", 0, errTooLarge
	}
	return decode(buf.Bytes())
}

// readLines holds no more of r in memory than the lines it returns.
func readLines(r io.Reader, first, last uint, limit int64) (string, charset.Encoding, error) {
	in := bufio.NewReaderSize(r, 4*charset.HeadSize)
	head, err := in.Peek(charset.HeadSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return "", 0, err
	}
	fileEnc, ok := charset.Sniff(head)
	if !ok {
		return "", 0, errBinary
	}
	if fileEnc == charset.UTF16LE || fileEnc == charset.UTF16BE {
		in = bufio.NewReader(fileEnc.NewReader(in)) // in UTF-16, a newline byte doesn't always end a line
	}
	var data []byte
	for line := uint(1); last == 0 || line <= last; {
		piece, err := in.ReadSlice('\n')
		if line >= first {
			data = append(data, piece...)
			if int64(len(data)) > limit {
				return "", 0, errTooLarge
			}
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			line++
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return "", 0, err
		}
	}
	text, enc, err := decode(data)
	return text, cmp.Or(fileEnc, enc), err
}

func decode(data []byte) (string, charset.Encoding, error) {
	text, enc, ok := charset.Decode(data)
	if !ok {
		return "", 0, errBinary
	}
	return text, enc, nil
}

const maxGlobMatches = 100_000

// Glob returns the sorted paths of the files and directories that match a
// pattern, absolute if it is. Wildcards match names that start with a dot, but
// enter neither .git nor links to directories. Ignore files don't apply.
func (w Workspace) Glob(ctx context.Context, args helper.GlobArgs) ([]string, error) {
	return w.glob(ctx, args.Pattern, maxGlobMatches)
}

func (w Workspace) glob(ctx context.Context, pattern string, limit int) ([]string, error) {
	if pattern == "" {
		return nil, errors.New(`the pattern is empty; give one such as "**/*.go"`)
	}
	base, rest := doublestar.SplitPattern(pattern)
	tree := globFS{ctx: ctx, dir: w.Abs(base), enterGit: slices.ContainsFunc(strings.Split(rest, "/"), ignore.IsGit)}
	found := map[string]struct{}{}
	err := doublestar.GlobWalk(tree, rest, func(path string, _ fs.DirEntry) error {
		if path != "." && path != "" {
			found[filepath.Join(base, path)] = struct{}{}
		}
		if len(found) > limit {
			return fmt.Errorf("%s matches more than %d paths; name a directory or an extension to narrow it", pattern, limit)
		}
		return nil
	}, doublestar.WithNoFollow())
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if len(found) == 0 {
		// A path such as app/[id]/page.tsx is taken literally.
		if _, err := os.Lstat(w.Abs(pattern)); err == nil {
			return []string{filepath.Clean(pattern)}, nil
		}
	}
	if errors.Is(err, doublestar.ErrBadPattern) {
		return nil, fmt.Errorf("%s is not a valid pattern; close each [ and {, or put a backslash before it", pattern)
	} else if err != nil {
		return nil, err
	}
	paths := slices.AppendSeq(make([]string, 0, len(found)), maps.Keys(found))
	slices.Sort(paths)
	return paths, nil
}

// globFS is the tree as wildcards see it. Unlike [os.DirFS] it takes any name,
// opens only directories, and is empty once its context ends.
type globFS struct {
	ctx      context.Context
	dir      string
	enterGit bool // the pattern names .git
}

func (globFS) Open(string) (fs.File, error) { return nil, errors.ErrUnsupported }

func (g globFS) Stat(name string) (fs.FileInfo, error) {
	return os.Stat(filepath.Join(g.dir, name))
}

func (g globFS) ReadDir(name string) ([]fs.DirEntry, error) {
	if err := g.ctx.Err(); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(filepath.Join(g.dir, name))
	for i, e := range entries {
		if !g.enterGit && ignore.IsGit(e.Name()) {
			entries[i] = closedDir{e}
		}
	}
	return entries, err
}

// A closedDir can be matched, but not entered.
type closedDir struct{ fs.DirEntry }

func (closedDir) IsDir() bool { return false }
