// Package finder is the process that keeps the workspace's index and searches
// it. Its parsers are C and its input is hostile, so it lives where the runner
// can kill it.
package finder

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/runner/internal/ipc"
	"github.com/berth/berth/search"
)

// idleTime is how long the process waits for another search. The next one after
// that pays for loading the index again.
const idleTime = 10 * time.Minute

// Main serves the runner on standard input and output, until that hangs up or
// has asked nothing for a while.
func Main() error {
	// Only a file in the poller has deadlines.
	if err := syscall.SetNonblock(syscall.Stdin, true); err != nil {
		return err
	}
	f := finder{root: protocol.WorkspaceDir, file: filepath.Join(protocol.StateDir, "search.db"), idle: idleTime}
	return f.serve(context.Background(), os.NewFile(uintptr(syscall.Stdin), "runner"), os.Stdout)
}

// A finder searches the files under root, with an index in file.
type finder struct {
	root, file string
	idle       time.Duration

	index *search.Index // nil until a search has opened it
}

func (f *finder) serve(ctx context.Context, in *os.File, out io.Writer) (err error) {
	defer func() { err = errors.Join(err, f.close()) }()
	conn := ipc.NewConn(in, out)
	for {
		if err := in.SetReadDeadline(time.Now().Add(f.idle)); err != nil {
			return err
		}
		m, err := conn.Receive()
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, os.ErrDeadlineExceeded):
			return nil
		case err != nil:
			return err
		case m.Search == nil:
			return errors.New("the runner sent a reply with no search running")
		}
		if err := in.SetReadDeadline(time.Time{}); err != nil {
			return err
		}

		reply := ipc.Reply{Text: true}
		text, err := f.search(ctx, conn, *m.Search)
		if err != nil {
			reply.Error = strings.TrimPrefix(err.Error(), "search: ") // the script's worker says that
		}
		if err := conn.Send(ipc.Message{Reply: &reply, Body: []byte(text)}); err != nil {
			return err
		}
	}
}

func (f *finder) search(ctx context.Context, conn *ipc.Conn, request ipc.Search) (text string, err error) {
	// The index deletes no folder with something in it, but this path is ours.
	if info, err := os.Lstat(f.file); err == nil && info.IsDir() {
		if err := errors.Join(f.close(), os.RemoveAll(f.file)); err != nil {
			return "", err
		}
	}
	if f.index == nil {
		if f.index, err = search.Open(ctx, f.root, f.file); err != nil {
			return "", err
		}
	}
	query := search.Query{Text: request.Query, Limit: request.Limit, Progress: func(line string) {
		_ = conn.Send(ipc.Message{Body: []byte(line + "\n")}) // if that fails, so does the answer
	}}
	if request.Embeds {
		query.Embedder = embedder{conn}
	}
	result, err := f.index.Search(ctx, query)
	if err != nil {
		return "", errors.Join(err, f.close()) // the next search starts afresh
	}
	return render(request.Query, result), nil
}

func (f *finder) close() error {
	index := f.index
	if f.index = nil; index == nil {
		return nil
	}
	return index.Close()
}
