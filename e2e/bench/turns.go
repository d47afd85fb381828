package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/provider"
)

// turnScript prints 1 KB of text that JSON has to escape, as it does code.
const turnScript = `return '\tif name := "berth"; ok && size < max {\n'.repeat(25)`

type newProvider func(provider.Config) (provider.Provider, error)

// turns compares late turns with early ones, with the log synced.
func (b *bench) turns(ctx context.Context) error {
	return errors.Join(
		b.lateTurn(ctx, "Chat Completions", provider.NewCompat),
		b.lateTurn(ctx, "Responses", provider.NewOpenAI),
		b.compactedTurns(ctx))
}

// lateTurn compares turn 200 with turn 2, over many tasks whose whole history
// fits the window, and so is sent each time.
func (b *bench) lateTurn(ctx context.Context, api string, newModel newProvider) error {
	const tasks, earlyTurn, lateTurn = 15, 2, 200
	early, late := &work{}, &work{}
	for range tasks {
		took, err := b.task(ctx, newModel, lateTurn, 0)
		if err != nil {
			return err
		}
		if len(took) != lateTurn {
			return fmt.Errorf("a task of %d turns made %d requests after its first", lateTurn, len(took))
		}
		early.took, late.took = append(early.took, took[earlyTurn-1]), append(late.took, took[lateTurn-1])
	}
	b.report.atMost("Turn 200, "+api, late, "turn 2", early, 2)
	return nil
}

// compactedTurns times a task that outgrows its window. A turn's cost rises and
// falls between compactions, so many are compared.
func (b *bench) compactedTurns(ctx context.Context) error {
	const turns, compared, window = 500, 150, 16_000
	took, err := b.task(ctx, provider.NewCompat, turns, window)
	if err != nil {
		return err
	}
	b.report.atMost(fmt.Sprintf("A turn, in the last %d of %d", compared, turns), &work{took: took[len(took)-compared:]},
		fmt.Sprintf("the first %d", compared), &work{took: took[:compared]}, 1.5)
	return nil
}

// task runs a new session's task of so many scripts, and returns the time that
// each turn took outside the model.
func (b *bench) task(ctx context.Context, newModel newProvider, turns, window int) (_ []time.Duration, err error) {
	var taken int
	server := fakemodel.StartFunc(func(r fakemodel.Request) fakemodel.Turn {
		if len(r.Tools) == 0 {
			return fakemodel.Say("Notes.")
		}
		taken++
		if taken > turns {
			return fakemodel.Script(`await taskComplete("done")`)
		}
		return fakemodel.Reply{Reasoning: "The next file may have it.", Calls: []fakemodel.Call{fakemodel.Execute(turnScript)}}.Turn()
	})
	defer server.Close()
	var between betweenRequests
	model, err := newModel(provider.Config{BaseURL: server.URL(), APIKey: "none", Model: "stand-in", HTTPClient: &http.Client{Transport: &between}})
	if err != nil {
		return nil, err
	}
	session, err := b.open(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, session.Close()) }()
	agent, err := coordinator.NewAgent(ctx, model, session, coordinator.Options{Log: session.Log(), MaxTurns: turns + 1, ContextWindow: window})
	if err != nil {
		return nil, err
	}
	for _, err := range agent.Send(ctx, "Work for a long time.") {
		if err != nil {
			return nil, err
		}
	}
	return between.took, nil
}

// betweenRequests is a transport that times the gaps from the end of each
// answer until the next request has been written in full.
type betweenRequests struct {
	mu       sync.Mutex
	answered time.Time
	took     []time.Duration
}

func (t *betweenRequests) RoundTrip(req *http.Request) (*http.Response, error) {
	trace := &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if !t.answered.IsZero() {
			t.took = append(t.took, time.Since(t.answered))
		}
	}}
	res, err := http.DefaultTransport.RoundTrip(req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
	if err == nil {
		res.Body = &timedBody{ReadCloser: res.Body, between: t}
	}
	return res, err
}

// A timedBody is an answer, which ends with its last read.
type timedBody struct {
	io.ReadCloser
	between *betweenRequests
}

func (b *timedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.between.mu.Lock()
	defer b.between.mu.Unlock()
	b.between.answered = time.Now()
	return n, err
}
