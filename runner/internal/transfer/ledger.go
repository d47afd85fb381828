package transfer

import (
	"github.com/berth/berth/internal/bound"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/protocol"
)

// A ledger keeps this many answers, and this much of their data. Over either
// bound, the oldest goes.
const (
	ledgerAnswers = 4096
	ledgerBytes   = maxOperations * bound.TransferChunk
)

var errForgotten = fault.Unavailable.Errorf("the end of the transfer was lost: start again")

// A ledger keeps the last answers of finished operations. The zero value is empty.
type ledger struct {
	answers  map[string]*protocol.Transferred
	order    []string // ids, oldest first
	withData []string // those of them whose answers have data
	bytes    int
}

func (l *ledger) add(answer *protocol.Transferred) {
	if l.answers == nil {
		l.answers = map[string]*protocol.Transferred{}
	}
	l.answers[answer.ID] = answer
	l.order = append(l.order, answer.ID)
	if len(answer.Data) > 0 {
		l.withData = append(l.withData, answer.ID)
		l.bytes += len(answer.Data)
	}
	l.shrink(ledgerBytes)
	if len(l.order) > ledgerAnswers {
		oldest := l.order[0]
		if len(l.answers[oldest].Data) > 0 {
			l.dropData()
		}
		delete(l.answers, oldest)
		l.order = l.order[1:]
	}
}

// shrink drops data until no more than limit bytes are left.
func (l *ledger) shrink(limit int) {
	for l.bytes > limit {
		l.dropData()
	}
}

// dropData puts an error in place of the oldest answer that has data.
func (l *ledger) dropData() {
	id := l.withData[0]
	l.withData = l.withData[1:]
	l.bytes -= len(l.answers[id].Data)
	l.answers[id] = failure(protocol.Transfer{ID: id}, errForgotten)
}

// find reports whether step's operation has finished, and returns its answer,
// or nil for a step that was overtaken. A failure answers every step.
func (l *ledger) find(step protocol.Transfer) (answer *protocol.Transferred, found bool) {
	last, found := l.answers[step.ID]
	switch {
	case !found:
		return nil, false
	case last.Failure != "":
		return failure(step, fault.Kind(last.Failure).Errorf("%s", last.Error)), true
	case step.Step < last.Step:
		return nil, true
	case step.Step > last.Step:
		return failure(step, errOrder), true
	}
	return last, true
}
