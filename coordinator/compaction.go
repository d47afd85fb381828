package coordinator

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/berth/berth/coordinator/internal/compact"
	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/provider"
)

const (
	// maxOverflows bounds how often one turn compacts after the model has refused it.
	maxOverflows = 4

	minRoom = 1000
)

var errNothingToCompact = errors.New("there is nothing left to compact")

// size estimates the next request's tokens. The service's count of the last
// one corrects the guess, but only upwards by much: some report nonsense.
func (t *task) size() int {
	state := t.state()
	guess := compact.Tokens(provider.Message{Text: t.system}) + compact.Tokens(state.messages...)
	if state.measured == 0 {
		return guess
	}
	return max(guess*9/10, state.measuredTokens+compact.Tokens(state.messages[state.measured:]...))
}

// room is the tokens that the system prompt leaves for the history.
func (t *task) room() int { return t.window - compact.Tokens(provider.Message{Text: t.system}) }

// makeRoom compacts a history that leaves too little room for another turn.
func (t *task) makeRoom(ctx context.Context) error {
	room := t.room()
	if room < minRoom {
		return fmt.Errorf("the system prompt, with AGENTS.md, takes about %d tokens of %d (--context-window): shorten it, or use a larger window",
			t.window-room, t.window)
	}
	if t.window-t.size() > room/4 {
		return nil
	}
	if err := t.compact(ctx, room*3/4); !errors.Is(err, errNothingToCompact) {
		return err
	}
	return nil
}

// compact replaces the older part of the history with a summary. It is called
// only between turns, when every call has its result.
// Results that the model has not seen stay, if they fit in unseenRoom.
func (t *task) compact(ctx context.Context, unseenRoom int) error {
	state := t.state()
	cut := compact.Cut(state.messages, t.room(), unseenRoom)
	old := state.messages[:cut]
	if state.summary != "" && cut > 0 {
		old = old[1:] // it is carried whole instead
	}
	if len(old) == 0 {
		return errNothingToCompact
	}

	// What doesn't fit in one request is folded in, a part at a time.
	summary, room := state.summary, max(t.room(), minRoom)*compact.BytesPerToken
	for overflows := 0; len(old) > 0; {
		transcript, rest := compact.Transcript(old, room*2/3>>overflows)
		reply, err := t.complete(ctx, prompt.Summarize(summary, transcript), nil)
		if isOverflow(err) && overflows < maxOverflows {
			overflows++
			continue
		} else if err != nil {
			return fmt.Errorf("compact the history: %w", err)
		}
		t.record(&Usage{Usage: reply.Usage})
		if text := strings.TrimSpace(reply.Message.Text); text != "" {
			summary = text
		} else { // an excerpt is better than nothing
			summary += "\n" + compact.Clip(transcript, room/16)
		}
		summary, old = compact.Clip(summary, room/8), rest
	}

	// No summary is trusted with the user's own words.
	requests := compact.Clip(strings.Join(state.requests, "\n---\n"), room/8)
	t.record(&Compaction{Summary: summary + prompt.Requests + requests, Replaced: cut})
	return t.out.failure()
}

func isOverflow(err error) bool {
	failure, ok := errors.AsType[*provider.Error](err)
	return ok && failure.Overflow
}
