package transfer

import (
	"bytes"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth/berth/internal/bound"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/tarball"
	"github.com/berth/berth/internal/treetest"
	"github.com/berth/berth/runner/internal/proc"
)

const patience = time.Minute

// procs reaps every child, so tests start their programs through it.
var procs *proc.Table

// TestMain makes the test program its own operations' process, as the runner is.
func TestMain(m *testing.M) {
	var err error
	if len(os.Args) == 3 && os.Args[1] == Arg {
		err = Main(os.Args[2])
	} else if procs, err = proc.NewTable(); err == nil {
		err = errors.Join(
			os.Setenv("GORACE", "atexit_sleep_ms=0"), // or each process lingers for a second
			flag.Set("rapid.checks", "15"))           // a default: each starts some twenty programs
		m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
}

// A failer is a test, or a property's.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func wantError(t failer, err error, kind fault.Kind, says string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), says) {
		t.Fatalf("got %v, want an error of kind %s that says %q", err, kind, says)
	}
}

// A sandbox is a table on folders of its own, and its caller.
type sandbox struct {
	*Table
	answers sync.Map // of chan *protocol.Transferred, by id
}

func newSandbox(t *testing.T, workspace treetest.Tree) *sandbox {
	t.Helper()
	s := new(sandbox)
	s.Table = NewTable(procs, func(up protocol.Up) { s.inbox(up.Transferred.ID) <- up.Transferred })
	s.dirs = dirs{Workspace: treetest.New(t, workspace), Artifacts: t.TempDir(), State: t.TempDir()}
	t.Cleanup(func() { s.settle(t) })
	return s
}

func (s *sandbox) inbox(id string) chan *protocol.Transferred {
	inbox, _ := s.answers.LoadOrStore(id, make(chan *protocol.Transferred, 100))
	return inbox.(chan *protocol.Transferred)
}

// settle waits until no operation runs.
func (s *sandbox) settle(t failer) {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		s.mu.Lock()
		n := len(s.running)
		s.mu.Unlock()
		if n == 0 {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("%d operations still run", n)
		}
	}
}

// step sends a step once, and returns the next answer, with its error.
func (s *sandbox) step(step protocol.Transfer) (protocol.Transferred, error) {
	s.Handle(step)
	select {
	case answer := <-s.inbox(step.ID):
		switch {
		case answer.Step != step.Step || len(answer.Data) > bound.TransferChunk:
			return *answer, fmt.Errorf("step %d got %d bytes in answer to step %d", step.Step, len(answer.Data), answer.Step)
		case answer.Failure != "":
			return *answer, fault.Kind(answer.Failure).Errorf("%s", answer.Error)
		}
		return *answer, nil
	case <-time.After(patience):
		return protocol.Transferred{}, fmt.Errorf("step %d got no answer", step.Step)
	}
}

// do runs the whole operation that step begins. Every step is sent twice, as if
// its first answer had been lost.
func (s *sandbox) do(step protocol.Transfer, input string) (string, error) {
	step.ID = rand.Text()
	var output strings.Builder
	for {
		n := min(len(input), bound.TransferChunk)
		step.Data, step.End, input = []byte(input[:n]), n == len(input), input[n:]
		lost, _ := s.step(step)
		answer, err := s.step(step)
		if !bytes.Equal(lost.Data, answer.Data) || lost.Done != answer.Done {
			return "", fmt.Errorf("step %d got two different answers", step.Step)
		}
		output.Write(answer.Data)
		if err != nil || answer.Done {
			return output.String(), err
		}
		step = protocol.Transfer{ID: step.ID, Step: step.Step + 1}
	}
}

// must is do for an operation that has to succeed.
func (s *sandbox) must(t failer, op protocol.TransferOp, path, input string) string {
	t.Helper()
	output, err := s.do(protocol.Transfer{Op: op, Path: path}, input)
	if err != nil {
		t.Fatalf("%s %s: %v", op, path, err)
	}
	return output
}

func pack(t failer, dir string) string {
	t.Helper()
	var packed strings.Builder
	must(t, tarball.Write(&packed, dir, tarball.Options{}))
	return packed.String()
}

// bash runs a script in dir.
func bash(t failer, dir, script, input string) {
	t.Helper()
	path, pathErr := exec.LookPath("bash")
	stdin, inErr := os.CreateTemp("", "input")
	output, outErr := os.CreateTemp("", "output")
	must(t, errors.Join(pathErr, inErr, outErr, os.Remove(stdin.Name())))
	defer os.Remove(output.Name())
	defer closeAll(stdin, output)
	_, err := stdin.WriteAt([]byte(input), 0)
	must(t, err)
	p, err := procs.Start(proc.Spec{
		Path: path, Args: []string{"bash", "-ec", "umask 022; " + script}, Dir: dir, Files: []*os.File{stdin, output, output},
		Env: []string{"PATH=" + os.Getenv("PATH"), "GIT_CEILING_DIRECTORIES=" + filepath.Dir(dir)},
	})
	must(t, err)
	<-p.Done()
	if p.ExitCode() != 0 {
		said, _ := os.ReadFile(output.Name())
		t.Fatalf("%s: %s", script, said)
	}
}

// describe lists what is below dir, with modes, contents and targets.
func describe(t failer, dir string, keep func(fs.FileInfo) bool) string {
	t.Helper()
	var list strings.Builder
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := e.Info()
		if err != nil || !keep(info) {
			return err
		}
		var content []byte
		if e.Type().IsRegular() {
			content, err = os.ReadFile(filepath.Join(dir, name))
		}
		target, _ := os.Readlink(filepath.Join(dir, name))
		fmt.Fprintf(&list, "%q %s %q %q\n", name, info.Mode(), content, target)
		return err
	}))
	return list.String()
}

func everything(fs.FileInfo) bool { return true }

// tracked is what a patch can hold.
func tracked(info fs.FileInfo) bool { return !info.IsDir() }

func wantSame(t failer, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got\n%.2000s\nwant\n%.2000s", got, want)
	}
}
