package grep

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/charset"
	"github.com/berth/berth/internal/plain"
)

const maxStderr = 1 << 10

var errRipgrep = errors.New("ripgrep failed")

var ripgrepEncodings = map[charset.Encoding]string{
	charset.UTF8:        "auto",
	charset.UTF16LE:     "utf-16le",
	charset.UTF16BE:     "utf-16be",
	charset.Windows1252: "windows-1252",
}

// tryRipgrep runs ripgrep on an empty file, and returns why it can't run the pattern, if so.
func (s *search) tryRipgrep(ctx context.Context) error {
	if strings.ContainsRune(s.args.Pattern, 0) {
		return errors.New("an argument can't hold a NUL")
	}
	return s.ripgrep(ctx, []file{{abs: os.DevNull}})
}

// ripgrep searches files that share an encoding. One thread keeps them in order.
func (s *search) ripgrep(ctx context.Context, files []file) error {
	args := []string{
		"--no-config", "--no-messages", "--threads=1", "--text", "--crlf",
		"--color=never", "--no-heading", "--with-filename", "--line-number", "--null",
		"--encoding=" + ripgrepEncodings[files[0].enc],
	}
	if s.args.FilesOnly {
		args = append(args, "--files-with-matches")
	}
	args = append(args, "--regexp", s.args.Pattern, "--")
	for _, f := range files {
		args = append(args, f.abs)
	}

	running, stop := context.WithCancel(ctx)
	defer stop()
	cmd := exec.CommandContext(running, s.program, args...)
	var stderr headWriter
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(ctx.Err(), fmt.Errorf("%w: %w", errRipgrep, err))
	}
	readErr := s.readRipgrep(ctx, stdout, files)
	if readErr != nil {
		stop()
	}
	err = cmd.Wait()
	// Status 1 means no match, and a silent 2 that some file could not be read.
	status := cmd.ProcessState.ExitCode()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case readErr != nil:
		return readErr
	case err == nil || status == 1 || status == 2 && len(stderr) == 0:
		return nil
	}
	return fmt.Errorf("%w: %w: %s", errRipgrep, err, plain.Line(string(stderr)))
}

// readRipgrep reads records of the form "path NUL" or "path NUL number:line".
func (s *search) readRipgrep(ctx context.Context, r io.Reader, files []file) error {
	lines := lineReader{in: bufio.NewReaderSize(r, readSize), pattern: s.pattern}
	for {
		path, err := lines.in.ReadSlice(0)
		if errors.Is(err, io.EOF) && len(path) == 0 {
			return nil
		}
		abs := strings.TrimSuffix(string(path), "\x00")
		i := slices.IndexFunc(files, func(f file) bool { return f.abs == abs })
		if err != nil || i < 0 {
			return fmt.Errorf("%w: unexpected output %q", errRipgrep, plain.Head(abs, maxShown))
		}
		files = files[i:]
		if s.args.FilesOnly {
			err = s.out.addFile(files[0])
		} else {
			err = s.readMatch(ctx, &lines, files[0])
		}
		if err != nil {
			return err
		}
	}
}

func (s *search) readMatch(ctx context.Context, lines *lineReader, f file) error {
	field, readErr := lines.in.ReadSlice(':')
	number, numberErr := strconv.Atoi(strings.TrimSuffix(string(field), ":"))
	shown, _, lineErr := lines.next(ctx)
	if readErr != nil || numberErr != nil || lineErr != nil {
		return fmt.Errorf("%w: its output for %s broke off", errRipgrep, f.shown)
	}
	return s.out.addMatch(f, number, string(shown))
}

// A headWriter keeps the first maxStderr bytes written to it.
type headWriter []byte

func (w *headWriter) Write(p []byte) (int, error) {
	*w = append(*w, p[:min(len(p), maxStderr-len(*w))]...)
	return len(p), nil
}
