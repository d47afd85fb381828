package provider

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/internal/plain"
)

// Strict servers refuse a whole history over one entry that a model got wrong,
// on every later turn. Such entries are sent in a form that they take.
const (
	emptyReply  = "(no reply)"
	emptyName   = "unnamed"
	maxToolName = 64
	maxCallID   = 40
)

// notInName reports whether strict servers refuse r in a name or an id.
func notInName(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '-'
}

// check finds what no API could express.
func (r Request) check() error {
	for i, m := range r.Messages {
		if m.Role != RoleUser && m.Role != RoleAssistant && m.Role != RoleTool {
			return fmt.Errorf("message %d has the unknown role %q", i, m.Role)
		}
	}
	for _, tool := range r.Tools {
		if len(tool.Parameters) > 0 && !json.Valid(tool.Parameters) {
			return fmt.Errorf("the parameters of tool %q are not JSON", tool.Name)
		}
	}
	return nil
}

func toolName(name string) string {
	name = strings.Map(func(r rune) rune {
		if notInName(r) {
			return '_'
		}
		return r
	}, name)
	return cmp.Or(plain.Head(name, maxToolName), emptyName)
}

// objectArguments returns a JSON object that still shows the model what it wrote.
func objectArguments(arguments string) string {
	switch {
	case strings.TrimSpace(arguments) == "":
		return "{}"
	case opensObject(arguments) && json.Valid([]byte(arguments)):
		return arguments
	}
	return string(mustJSON(map[string]string{"invalid_arguments": arguments}))
}

// withPortableIDs returns a copy of messages whose call ids are short, plain and
// unique, as those of another service may not be. An id depends only on what
// comes before it, so a history's prefix stays the same as it grows.
func withPortableIDs(messages []Message) []Message {
	messages = slices.Clone(messages)
	taken, renamed := map[string]bool{"": true}, map[string]string{}
	for i := range messages {
		m := &messages[i]
		m.CallID = cmp.Or(renamed[m.CallID], m.CallID)
		m.Calls = slices.Clone(m.Calls)
		for j, c := range m.Calls {
			id := c.ID
			for taken[id] || len(id) > maxCallID || strings.ContainsFunc(id, notInName) {
				id = "call_" + digest(fmt.Sprint(i, j, id))
			}
			taken[id], renamed[c.ID], m.Calls[j].ID = true, id, id
		}
	}
	return messages
}

// giveUniqueIDs replaces the empty and the repeated ids of one reply's calls.
func giveUniqueIDs(calls []Call) {
	taken := map[string]bool{"": true}
	for i := range calls {
		if taken[calls[i].ID] {
			calls[i].ID = "call_" + rand.Text()
		}
		taken[calls[i].ID] = true
	}
}

// digest returns 32 characters that stand for text.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// A replay is the form of every Replay value: what to send back, and who sent
// it. Another model would refuse it, or its signatures.
type replay struct {
	Provider string `json:"provider"`
	Model    string `json:"model"`

	Fields map[string]json.RawMessage `json:"fields,omitempty"` // of a Chat Completions message or call
	Items  []replayItem               `json:"items,omitempty"`  // of a response
}

// writeReplay is nil when there is nothing to send back.
func (e *endpoint) writeReplay(r replay) json.RawMessage {
	if len(r.Fields)+len(r.Items) == 0 {
		return nil
	}
	r.Provider, r.Model = e.name, e.model
	return mustJSON(r)
}

// readReplay is empty for what another provider or model wrote.
func (e *endpoint) readReplay(raw json.RawMessage) replay {
	var r replay
	if json.Unmarshal(raw, &r) != nil || r.Provider != e.name || r.Model != e.model {
		return replay{}
	}
	return r
}
