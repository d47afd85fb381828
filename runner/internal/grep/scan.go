package grep

import (
	"bufio"
	"context"
)

const byteOrderMark = "\ufeff"

// scan searches files without ripgrep.
func (s *search) scan(ctx context.Context, files []file) error {
	lines := lineReader{in: bufio.NewReaderSize(nil, readSize), pattern: s.pattern}
	for _, f := range files {
		if err := s.scanFile(ctx, &lines, f); err != nil {
			return err
		}
	}
	return nil
}

// scanFile takes a file that can't be read any further to end there.
func (s *search) scanFile(ctx context.Context, lines *lineReader, f file) error {
	in, err := open(f.abs)
	if err != nil {
		return ctx.Err()
	}
	defer in.Close()
	lines.in.Reset(f.enc.NewReader(in))
	if head, _ := lines.in.Peek(len(byteOrderMark)); string(head) == byteOrderMark {
		_, _ = lines.in.Discard(len(head)) // can't fail: it is buffered
	}
	for number := 1; ; number++ {
		shown, matched, err := lines.next(ctx)
		switch {
		case err != nil:
			return ctx.Err()
		case !matched:
			continue
		case s.args.FilesOnly:
			return s.out.addFile(f)
		}
		if err := s.out.addMatch(f, number, string(shown)); err != nil {
			return err
		}
	}
}
