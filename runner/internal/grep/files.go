package grep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/berth/berth/internal/charset"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/ignore"
)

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

// selects applies a glob to a file that goes by any of paths. A glob with no
// slash matches names at any depth. One that starts with "!" selects all but the
// files and directories it matches.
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

// sniff judges a file by its head. All that needs no conversion counts as UTF-8.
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
	if enc, isText = charset.Sniff(head[:n]); !isText || enc == charset.MostlyUTF8 {
		enc = charset.UTF8
	}
	return enc, isText, nil
}

// open does not block, should the file have become a FIFO since it was listed.
func open(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
}
