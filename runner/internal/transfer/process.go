package transfer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/bound"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/runner/internal/proc"
)

// Arg is the runner's argument that leads to [Main].
const Arg = "transfer"

const (
	// maxVerdict bounds what is kept of a process's standard error.
	maxVerdict = 16 * size.KiB

	// installTime is how long a put that has all its input may go on after it is
	// given up. Killing it at once could leave half an archive in the workspace.
	installTime = time.Minute
)

// A request is what an operation's process is to do.
type request struct {
	Op    protocol.TransferOp
	Path  string
	Limit int64
	Dirs  dirs
}

// dirs are a sandbox's folders. Each may be a mount of its own.
type dirs struct{ Workspace, Artifacts, State string }

// A process is the runner's end of an operation's process.
type process struct {
	*proc.Process
	stdin, stdout, stderr *os.File

	isPut     bool
	inputDone atomic.Bool
	verdict   func() []byte // waits for the end of stderr, and returns how it began
	stopped   sync.Once
}

func startProcess(procs *proc.Table, req request) (*process, error) {
	if len(req.Path) >= unix.PathMax {
		return nil, fault.Invalid.Errorf("the path is longer than %d bytes", unix.PathMax-1)
	}
	arg, err := json.Marshal(req)
	inR, inW, inErr := os.Pipe()
	outR, outW, outErr := os.Pipe()
	errR, errW, errErr := os.Pipe()
	defer closeAll(inR, outW, errW)

	p := &process{stdin: inW, stdout: outR, stderr: errR, isPut: req.Op == protocol.PutFile || req.Op == protocol.PutArchive}
	if err = errors.Join(err, inErr, outErr, errErr); err == nil {
		p.Process, err = procs.Start(proc.Spec{
			Path:  "/proc/self/exe",
			Args:  []string{"runner", Arg, string(arg)},
			Env:   os.Environ(),
			Files: []*os.File{inR, outW, errW},

			Unstoppable: true, // or a command's stray signal would hang a transfer
		})
	}
	if err != nil {
		closeAll(inW, outR, errR)
		return nil, fault.Unavailable.Errorf("start the transfer: %v", err)
	}

	verdict := make(chan []byte, 1)
	go func() {
		start, _ := io.ReadAll(io.LimitReader(errR, maxVerdict))
		_, _ = io.Copy(io.Discard, errR)
		verdict <- start
	}()
	p.verdict = sync.OnceValue(func() []byte { return <-verdict })
	return p, nil
}

// exchange gives the process a step's input. Once that has ended, it returns
// the next chunk of output, and whether that is the last.
func (p *process) exchange(step protocol.Transfer) (output []byte, done bool, err error) {
	if len(step.Data) > 0 {
		if !p.isPut || p.inputDone.Load() {
			return nil, true, fault.Invalid.Errorf("step %d of the transfer has input where none belongs", step.Step)
		}
		if _, err := p.stdin.Write(step.Data); err != nil { // it has refused the input
			return nil, true, p.wait()
		}
	}
	if step.End && !p.inputDone.Swap(true) {
		p.stdin.Close()
	}
	if !p.inputDone.Load() {
		return nil, false, nil
	}
	output, err = io.ReadAll(io.LimitReader(p.stdout, bound.TransferChunk))
	if err != nil || len(output) == bound.TransferChunk {
		return output, false, err
	}
	return output, true, p.wait()
}

// wait returns the operation's error, once the process has ended.
func (p *process) wait() error {
	<-p.Done()
	verdict := p.verdict()
	if code := p.ExitCode(); code == proc.ExitKilled {
		return fault.Unavailable.Errorf("the transfer was killed, by a command or for lack of memory")
	} else if code != 0 {
		line, _, _ := bytes.Cut(bytes.TrimSpace(verdict), []byte("\n"))
		return fmt.Errorf("the transfer ended with status %d: %.200q", code, line)
	}
	if len(verdict) == 0 {
		return nil
	}
	failed := new(fault.Error)
	if err := json.Unmarshal(verdict, failed); err != nil {
		return fmt.Errorf("read how the transfer ended: %w", err)
	}
	return failed
}

// stop ends the process and all that it started. Every call waits for that.
func (p *process) stop() {
	p.stopped.Do(func() {
		defer closeAll(p.stdin, p.stdout, p.stderr) // last, or the input would seem complete
		if hasInput := p.inputDone.Swap(true); hasInput && p.isPut {
			select {
			case <-p.Done():
			case <-time.After(installTime):
			}
		}
		select {
		case <-p.Done():
			if p.ExitCode() == 0 { // it has waited for its children
				return
			}
		default:
		}
		p.Kill()
	})
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}
