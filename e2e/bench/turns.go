package main

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/provider"
)

// turns times each turn of a long task, with the log synced and a stand-in model.
// A turn's cost rises and falls between compactions, so many are compared.
func (b *bench) turns(ctx context.Context) error {
	const turns, compared, window = 500, 150, 16_000
	var taken int
	server := fakemodel.StartFunc(func(r fakemodel.Request) fakemodel.Turn {
		if len(r.Tools) == 0 {
			return fakemodel.Say("Notes.")
		}
		if taken++; taken > turns {
			return fakemodel.Script(`await taskComplete("done")`)
		}
		return fakemodel.Script(`return "x".repeat(1000)`)
	})
	defer server.Close()
	model, err := provider.NewCompat(provider.Config{BaseURL: server.URL(), Model: "stand-in"})
	if err != nil {
		return err
	}
	agent, err := coordinator.NewAgent(ctx, model, b.session, coordinator.Options{
		Log: b.session.Log(), MaxTurns: turns + 1, ContextWindow: window,
	})
	if err != nil {
		return err
	}

	var took []time.Duration
	last := time.Now()
	for event, err := range agent.Send(ctx, "Work for a long time.") {
		if err != nil {
			return err
		}
		if result, ok := event.(*coordinator.ScriptResult); ok {
			took, last = append(took, result.Time.Sub(last)), result.Time
		}
	}
	b.report.atMost(fmt.Sprintf("A turn, in the last %d of %d", compared, turns), &work{took: took[turns-compared : turns]},
		fmt.Sprintf("the first %d", compared), &work{took: took[:compared]}, 1.5)
	return nil
}
