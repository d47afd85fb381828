package transfer

import (
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/berth/berth/internal/bound"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/treetest"
)

func TestSmallGetIsOneStep(t *testing.T) {
	s := newSandbox(t, treetest.Tree{"f": "text"})
	answer, err := s.step(protocol.Transfer{ID: "a", Op: protocol.GetFile, Path: "f", End: true})
	if err != nil || !answer.Done || string(answer.Data) != "text" {
		t.Errorf("got %+v, %v", answer, err)
	}
}

func TestRepeatsTakeEffectOnce(t *testing.T) {
	s := newSandbox(t, nil)
	first := protocol.Transfer{ID: "a", Op: protocol.PutFile, Path: "f", Data: []byte("one ")}
	last := protocol.Transfer{ID: "a", Step: 1, Data: []byte("two"), End: true}
	_, err := s.step(first)
	must(t, err)

	// While the lock is taken, the last step is being worked on.
	lock := flock.New(filepath.Join(s.dirs.State, "transfer.lock"))
	must(t, lock.Lock())
	for _, step := range []protocol.Transfer{last, first, last} {
		s.Handle(step)
	}
	must(t, lock.Close())
	if answer := <-s.inbox("a"); !answer.Done || answer.Failure != "" {
		t.Fatalf("got %+v", answer)
	}
	wantSame(t, s.must(t, protocol.GetFile, "f", ""), "one two")

	s.must(t, protocol.PutFile, "f", "newer")
	s.Handle(first)
	if answer, err := s.step(last); err != nil || !answer.Done || len(s.inbox("a")) > 0 {
		t.Errorf("got %+v, %v, and %d more answers", answer, err, len(s.inbox("a")))
	}
	wantSame(t, s.must(t, protocol.GetFile, "f", ""), "newer")
}

func TestStepsThatMakeNoSense(t *testing.T) {
	s := newSandbox(t, nil)
	_, err := s.step(protocol.Transfer{ID: "unknown", Step: 3})
	wantError(t, err, fault.Unavailable, "doesn't know this transfer")
	_, err = s.do(protocol.Transfer{Op: "get-lost"}, "")
	wantError(t, err, fault.Invalid, "get-lost")
	_, err = s.do(protocol.Transfer{Op: protocol.GetArchive}, "input")
	wantError(t, err, fault.Invalid, "input where none belongs")

	_, err = s.step(protocol.Transfer{ID: "skips", Op: protocol.PutFile, Path: "f"})
	must(t, err)
	_, err = s.step(protocol.Transfer{ID: "skips", Step: 2, End: true})
	wantError(t, err, fault.Invalid, "out of order")

	s.Handle(protocol.Transfer{ID: "late", Abort: true})
	_, err = s.step(protocol.Transfer{ID: "late", Op: protocol.PutFile, Path: "f", End: true})
	wantError(t, err, fault.Conflict, "given up")
	s.settle(t)
	wantSame(t, describe(t, s.dirs.Workspace, everything), "")
}

func TestGivingUpLeavesNothing(t *testing.T) {
	archive := pack(t, treetest.New(t, treetest.Tree{"d/f": "new"}))
	for _, op := range []protocol.TransferOp{protocol.PutFile, protocol.PutArchive, protocol.GetFile} {
		for _, cause := range []*fault.Error{errAborted, errIdle} {
			t.Run(string(op)+"/"+string(cause.Kind), func(t *testing.T) {
				s := newSandbox(t, treetest.Tree{"big": strings.Repeat("x", 3*bound.TransferChunk)})
				before := describe(t, s.dirs.Workspace, everything)
				first := protocol.Transfer{ID: "a", Op: op, Path: "d/f", Data: []byte(archive)}
				if op == protocol.GetFile {
					first = protocol.Transfer{ID: "a", Op: op, Path: "big", End: true}
				}
				_, err := s.step(first)
				must(t, err)
				wantSame(t, describe(t, s.dirs.Workspace, everything), before)

				if errors.Is(cause, errIdle) {
					s.idle = time.Millisecond
					_, err = s.step(first) // which starts the shorter wait
					must(t, err)
				} else {
					s.Handle(protocol.Transfer{ID: "a", Abort: true})
				}
				s.settle(t)
				_, err = s.step(protocol.Transfer{ID: "a", Step: 1, End: true})
				wantError(t, err, cause.Kind, cause.Message)
				wantSame(t, describe(t, s.dirs.Workspace, everything), before)
			})
		}
	}
}

func TestOperationsAreBounded(t *testing.T) {
	s := newSandbox(t, nil)
	for i := range maxOperations {
		s.Handle(protocol.Transfer{ID: strconv.Itoa(i), Op: protocol.PutFile, Path: "f"})
	}
	_, err := s.do(protocol.Transfer{Op: protocol.GetArchive}, "")
	wantError(t, err, fault.Exhausted, "at once")
	for i := range maxOperations {
		s.Handle(protocol.Transfer{ID: strconv.Itoa(i), Abort: true})
	}
	s.settle(t)
	s.must(t, protocol.GetArchive, "", "")
}

func TestLedgerIsBounded(t *testing.T) {
	var l ledger
	data := make([]byte, bound.TransferChunk)
	for i := range 2 * ledgerAnswers {
		l.add(&protocol.Transferred{ID: strconv.Itoa(i), Done: true, Data: data[:i%2*len(data)]})
	}
	if len(l.answers) != ledgerAnswers || l.bytes != ledgerBytes {
		t.Errorf("it holds %d answers and %d bytes", len(l.answers), l.bytes)
	}
	if put, _ := l.find(protocol.Transfer{ID: strconv.Itoa(ledgerAnswers)}); put.Failure != "" {
		t.Errorf("an old answer without data: %v", put.Error)
	}
	get, _ := l.find(protocol.Transfer{ID: strconv.Itoa(ledgerAnswers + 1)})
	wantError(t, fault.Kind(get.Failure).Errorf("%s", get.Error), fault.Unavailable, "lost")
}
