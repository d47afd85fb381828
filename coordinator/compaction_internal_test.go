package coordinator

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/provider"
)

func TestCutKeepsCallsWithTheirResults(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		text := func() string { return strings.Repeat("é", rapid.IntRange(0, 5000).Draw(t, "length")) }
		var messages []provider.Message
		for _, calls := range rapid.SliceOfN(rapid.IntRange(0, 3), 1, 20).Draw(t, "turns") {
			if calls == 0 {
				messages = append(messages, provider.Message{Role: provider.RoleUser, Text: text()})
				continue
			}
			messages = append(messages, provider.Message{Role: provider.RoleAssistant, Calls: make([]provider.Call, calls)})
			for range calls {
				messages = append(messages, provider.Message{Role: provider.RoleTool, Text: text()})
			}
		}
		window := rapid.IntRange(4000, 40000).Draw(t, "window")
		cut := cutPoint(messages, window, 0)

		kept, asking := messages[cut:], messages[len(messages)-1].Role == provider.RoleUser
		switch {
		case len(kept) > 0 && kept[0].Role == provider.RoleTool:
			t.Fatal("a result is kept without its call")
		case asking && len(kept) == 0:
			t.Fatal("the user's last message is cut")
		case estimateTokens(kept...) > window/4+len(kept) && (!asking || len(kept) > 1):
			t.Fatalf("%d tokens are kept", estimateTokens(kept...))
		}
		if last := messages[len(messages)-1]; cutPoint(messages, window, 1<<30) == len(messages) {
			t.Fatalf("an unseen %s message that fits is cut", last.Role)
		}
		for rest := messages[:cut]; len(rest) > 0; {
			transcript, next := writeTranscript(rest, window)
			if len(next) >= len(rest) || len(transcript) > window+10 {
				t.Fatalf("%d messages became %d bytes", len(rest)-len(next), len(transcript))
			}
			rest = next
		}
	})
}
