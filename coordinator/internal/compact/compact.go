// Package compact owns the arithmetic of keeping a history within a model's
// context window: how large it is, where to cut it, and how to show what is cut
// to the model that sums it up.
package compact

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/provider"
)

const (
	// BytesPerToken is on the low side for code, so that estimates run high.
	BytesPerToken = 3

	messageTokens = 20
	imageTokens   = 1500

	// maxExcerpt is how much of a script or a result a summary is made from.
	maxExcerpt = 6000
)

// Tokens estimates the size of messages.
func Tokens(messages ...provider.Message) int {
	var bytes, tokens int
	for _, m := range messages {
		bytes += len(m.Text) + len(m.Replay)/2
		tokens += messageTokens*(1+len(m.Calls)) + imageTokens*len(m.Images)
		for _, call := range m.Calls {
			bytes += len(call.Arguments)
		}
	}
	return tokens + bytes/BytesPerToken
}

// Cut returns how many messages to replace, so that the rest are at most half
// of the whole and a quarter of the room. It never parts a call from its result.
// It leaves more to spare what the model has not seen: the results of its last
// turn if they take no more than unseenRoom, and a last message from the user.
func Cut(messages []provider.Message, room, unseenRoom int) int {
	room = min(room/4, Tokens(messages...)/2)
	cut, kept, unseen := len(messages), 0, true
	for i, m := range slices.Backward(messages) {
		kept += Tokens(m)
		spared := unseen && kept <= unseenRoom || i == len(messages)-1 && m.Role == provider.RoleUser
		if kept > room && !spared {
			break
		}
		if m.Role != provider.RoleTool {
			cut = i
		}
		unseen = unseen && m.Role != provider.RoleAssistant
	}
	return cut
}

// Transcript writes as many messages as fit in about the given bytes, and at
// least one, and returns the rest.
func Transcript(messages []provider.Message, bytes int) (text string, rest []provider.Message) {
	var b strings.Builder
	for i, m := range messages {
		entry := Clip(describe(m), bytes)
		if i > 0 && b.Len()+len(entry) > bytes {
			return b.String(), messages[i:]
		}
		b.WriteString(entry)
	}
	return b.String(), nil
}

func describe(m provider.Message) string {
	if m.Role == provider.RoleTool {
		return fmt.Sprintf("[result]\n%s\n\n", Clip(m.Text, maxExcerpt))
	}
	var text strings.Builder
	fmt.Fprintf(&text, "[%s]\n%s\n", m.Role, m.Text)
	for _, call := range m.Calls {
		fmt.Fprintf(&text, "[call] %s\n", Clip(call.Arguments, maxExcerpt))
	}
	return text.String() + "\n"
}

// Clip returns text within about the given bytes, without its middle.
func Clip(text string, bytes int) string {
	if len(text) <= bytes {
		return text
	}
	return plain.Head(text, bytes/2) + "\n[…]\n" + plain.Tail(text, bytes/2)
}
