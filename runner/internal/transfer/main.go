package transfer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"syscall"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/runner/internal/workcopy"
)

// defaultLimit is the limit of an operation that names none.
const defaultLimit = 10 * size.GiB

// Main is the process of one operation, with the argument that a [Table] gave
// it. If the operation fails, Main writes why on standard error, as the JSON of a
// [fault.Error], and has itself succeeded.
func Main(arg string) error {
	var req request
	if err := json.Unmarshal([]byte(arg), &req); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	req.Limit = cmp.Or(max(req.Limit, 0), defaultLimit)
	syscall.Umask(0o022)
	if err := req.serve(os.Stdin, os.Stdout); err != nil {
		return json.NewEncoder(os.Stderr).Encode(explain(err))
	}
	return nil
}

func (r request) serve(in io.Reader, out io.Writer) error {
	if err := os.Chdir(r.Dirs.Workspace); err != nil {
		return err
	}
	switch r.Op {
	case protocol.GetFile:
		return r.getFile(out, r.Dirs.Workspace)
	case protocol.GetArtifact:
		return r.getFile(out, r.Dirs.Artifacts)
	case protocol.GetArchive:
		return r.getArchive(out)
	case protocol.GetDiff:
		return r.getDiff(out)
	case protocol.PutFile:
		return r.putFile(in)
	case protocol.PutArchive:
		return r.putArchive(in)
	case protocol.MarkBase:
		return workcopy.NewStore(r.Dirs.State).MarkBase()
	}
	return fault.Invalid.Errorf("there is no transfer %.50q", r.Op)
}

// explain gives err a kind, and a message that fits in a verdict.
func explain(err error) *fault.Error {
	e := fault.From(err)
	e.Message = fmt.Sprintf("%.2000s", e.Message)
	switch {
	case e.Kind != fault.Internal:
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		e.Kind = fault.Exhausted
	case errors.Is(err, syscall.ENAMETOOLONG):
		e.Kind = fault.Invalid
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		e.Kind = fault.Conflict
	}
	return e
}

// newSpool returns a file without a name, which goes when the process does.
func (r request) newSpool() (*os.File, error) {
	f, err := os.CreateTemp(r.Dirs.State, "transfer-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// rewound returns a reader of all that is in a spool.
func rewound(spool *os.File) io.Reader { return io.NewSectionReader(spool, 0, math.MaxInt64) }

// A limitedWriter refuses the write that would take it over its limit.
type limitedWriter struct {
	w              io.Writer
	what           string
	limit, written int64
}

func (l *limitedWriter) Write(p []byte) (int, error) {
	l.written += int64(len(p))
	if l.written > l.limit {
		return 0, tooLarge(l.what, l.limit)
	}
	return l.w.Write(p)
}

func tooLarge(what string, limit int64) error {
	return fault.TooLarge.Errorf("the %s is over the limit of %s", what, size.Format(limit))
}
