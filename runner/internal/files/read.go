package files

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/docker/go-units"

	"github.com/berth/berth/internal/charset"
	"github.com/berth/berth/internal/helper"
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
		in = bufio.NewReader(fileEnc.NewReader(in)) // its lines don't end at a byte
	}
	var data []byte
	for line := uint(1); last == 0 || line <= last; {
		piece, err := in.ReadSlice('\n')
		if line >= first {
			if data = append(data, piece...); int64(len(data)) > limit {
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
