package dispatch_test

import (
	"context"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/bound"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/protocol"
)

func TestAStepsAnswerIsNotTrusted(t *testing.T) {
	t.Parallel()
	answers := map[string]protocol.Transferred{
		"huge":    {Data: make([]byte, bound.TransferChunk+1)},
		"absent":  {Failure: "not_found", Error: "no such file"},
		"uppity":  {Failure: "fenced", Error: "\x1b[2J" + strings.Repeat("x", 9000)},
		"genuine": {Data: []byte("data")},
	}
	executor, _ := withRogue(t, bus.Limits{}, func(msg protocol.Down, send func(protocol.Up)) {
		answer := answers[msg.Transfer.ID]
		answer.ID = msg.Transfer.ID
		send(protocol.Up{Transferred: &protocol.Transferred{ID: "another", Done: true}})
		send(protocol.Up{Transferred: &protocol.Transferred{ID: answer.ID, Step: 1, Done: true}})
		send(protocol.Up{Transferred: &answer})
	})
	for _, want := range []protocol.Transferred{
		{ID: "genuine", Data: []byte("data")},
		{ID: "absent", Done: true, Failure: "not_found", Error: "no such file"},
		{ID: "uppity", Done: true, Failure: "internal", Error: strings.Repeat("x", 496)},
	} {
		if got, err := executor.Step(t.Context(), protocol.Transfer{ID: want.ID}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
	if got, err := executor.Step(t.Context(), protocol.Transfer{ID: "huge"}); err == nil || got.Data != nil {
		t.Errorf("got %d bytes, %v", len(got.Data), err)
	}
}

func TestOnlyTheFirstStepStartsASandbox(t *testing.T) {
	t.Parallel()
	var dead atomic.Bool
	executor, node := withRogue(t, bus.Limits{}, func(msg protocol.Down, send func(protocol.Up)) {
		if !dead.Load() {
			send(protocol.Up{Transferred: &protocol.Transferred{ID: msg.Transfer.ID, Step: msg.Transfer.Step}})
		}
	})
	executor.SetTimeouts(brisk, endless)
	node.start = func(context.Context) error { dead.Store(false); return nil }
	node.poll = func(context.Context) (control.Polled, error) {
		if dead.Load() {
			return control.Polled{Gone: "it died"}, nil
		}
		return control.Polled{}, nil
	}
	for i, c := range []struct {
		step   protocol.Transfer
		kill   bool
		want   error
		starts int32
	}{
		{step: protocol.Transfer{Abort: true}},
		{step: protocol.Transfer{Step: 1}, want: fault.Unavailable},
		{step: protocol.Transfer{}, starts: 1},
		{step: protocol.Transfer{}, kill: true, starts: 2},
		{step: protocol.Transfer{Step: 1}, starts: 2},
		{step: protocol.Transfer{Step: 2}, kill: true, want: fault.Unavailable, starts: 2},
	} {
		dead.Store(c.kill)
		c.step.ID = strconv.Itoa(i) // or a late answer to a repeated step would settle the next
		if _, err := executor.Step(t.Context(), c.step); !errors.Is(err, c.want) || node.starts.Load() != c.starts {
			t.Errorf("case %d: got %v after %d starts", i, err, node.starts.Load())
		}
	}
}
