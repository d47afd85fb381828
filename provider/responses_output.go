package provider

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// The types of item that make up a message. Others are passed over.
const (
	itemMessage   = "message"
	itemReasoning = "reasoning"
	itemCall      = "function_call"
)

const (
	maxItems       = 4 * maxCalls
	paragraphBreak = "\n\n"
)

// A wireItem is one item of a response's output.
type wireItem struct {
	Type      string     `json:"type"`
	ID        string     `json:"id"`
	Phase     string     `json:"phase"`
	CallID    string     `json:"call_id"`
	Name      string     `json:"name"`
	Arguments string     `json:"arguments"`
	Encrypted string     `json:"encrypted_content"`
	Summary   []wirePart `json:"summary"`
	Content   []wirePart `json:"content"`

	raw json.RawMessage
}

type wirePart struct {
	Text    string `json:"text"`
	Refusal string `json:"refusal"`
}

// text is what the item's deltas add up to.
func (w wireItem) text() string {
	parts, separator := w.Content, ""
	switch {
	case w.Type == itemCall:
		return w.Arguments
	case len(w.Summary) > 0:
		parts, separator = w.Summary, paragraphBreak
	}
	var texts []string
	for _, part := range parts {
		texts = append(texts, part.Text+part.Refusal)
	}
	return strings.Join(texts, separator)
}

// An outputItem is an item as far as it has come.
type outputItem struct {
	wireItem
	index    string
	call     int // a call's position among the calls
	part     int // the part of a summary that is being written
	streamed strings.Builder
	done     bool
}

// final prefers the service's last word on the item to the sum of its deltas.
func (it *outputItem) final() string {
	if it.done {
		return cmp.Or(it.text(), it.streamed.String())
	}
	return it.streamed.String()
}

// A responseOutput gathers a response's items, and streams what each event adds.
type responseOutput struct {
	stream    func(Delta)
	items     []*outputItem
	reasoning strings.Builder
	calls     int
	size      int
}

// item finds or starts the item that an event is about, by the best evidence
// that both have, and counts size more bytes as kept.
func (o *responseOutput) item(itemType, id, index string, size int) (*outputItem, error) {
	if o.size += size; o.size > maxReply {
		return nil, tooLarge()
	}
	for _, it := range slices.Backward(o.items) {
		same := !it.done
		if id != "" && it.ID != "" {
			same = id == it.ID
		} else if index != "" && it.index != "" {
			same = index == it.index
		}
		if same && it.Type == itemType {
			return it, nil
		}
	}
	it := &outputItem{wireItem: wireItem{Type: itemType, ID: id}, index: index, call: o.calls}
	o.items, o.size = append(o.items, it), o.size+len(id)+len(index)
	if itemType == itemCall {
		o.calls++
	}
	switch {
	case o.calls > maxCalls:
		return nil, tooManyCalls()
	case len(o.items) > maxItems:
		return nil, &Error{Message: fmt.Sprintf("the model's reply is over the limit of %d items", maxItems)}
	}
	return it, nil
}

func (o *responseOutput) begin(w wireItem, index string) error {
	it, err := o.item(w.Type, w.ID, index, len(w.raw))
	if err == nil && !it.done {
		it.wireItem = w
	}
	return err
}

func (o *responseOutput) extend(itemType, id, index string, part int, text string) error {
	it, err := o.item(itemType, id, index, len(text))
	if err != nil || text == "" {
		return err
	}
	if part != it.part && it.streamed.Len() > 0 {
		text = paragraphBreak + text
	}
	it.part = part
	o.emit(it, text)
	return nil
}

// end settles an item, and streams whatever of it had no deltas.
func (o *responseOutput) end(w wireItem, index string) error {
	it, err := o.item(w.Type, w.ID, index, len(w.raw))
	if err != nil || it.done {
		return err
	}
	it.wireItem, it.done = w, true
	if rest, ok := strings.CutPrefix(w.text(), it.streamed.String()); ok && rest != "" {
		o.emit(it, rest)
	}
	return nil
}

func (o *responseOutput) emit(it *outputItem, text string) {
	first := it.streamed.Len() == 0
	it.streamed.WriteString(text)
	switch it.Type {
	case itemMessage:
		o.stream(Delta{Kind: DeltaText, Text: text})
	case itemCall:
		o.stream(Delta{Kind: DeltaArguments, Text: text, Call: it.call})
	case itemReasoning:
		if first && o.reasoning.Len() > 0 {
			text = paragraphBreak + text
		}
		o.reasoning.WriteString(text)
		o.stream(Delta{Kind: DeltaReasoning, Text: text})
	}
}

// settled reports whether there are items, and all have ended.
func (o *responseOutput) settled() bool {
	return len(o.items) > 0 && !slices.ContainsFunc(o.items, func(it *outputItem) bool { return !it.done })
}

func (o *responseOutput) message() Message {
	var text strings.Builder
	var calls []Call
	for _, it := range o.items {
		switch it.Type {
		case itemMessage:
			text.WriteString(it.final())
		case itemCall:
			calls = append(calls, Call{ID: it.CallID, Name: it.Name, Arguments: it.final()})
		}
	}
	giveUniqueIDs(calls)
	return Message{Role: RoleAssistant, Text: text.String(), Reasoning: o.reasoning.String(), Calls: calls}
}

// layout returns what it takes to send the items back. The service refuses
// reasoning that it can't decrypt or that nothing follows, and an item's id
// without the reasoning that came before it.
func (o *responseOutput) layout() []replayItem {
	var layout []replayItem
	for _, it := range o.items {
		switch {
		case it.Type == itemReasoning && (!it.done || it.Encrypted == ""):
			return o.withoutReasoning()
		case it.Type == itemReasoning:
			layout = append(layout, replayItem{Type: itemReasoning, Reasoning: it.raw})
		case it.visible():
			layout = append(layout, it.placeholder(it.ID))
		}
	}
	for len(layout) > 0 && layout[len(layout)-1].Type == itemReasoning {
		layout = layout[:len(layout)-1]
	}
	return layout
}

func (o *responseOutput) withoutReasoning() []replayItem {
	var layout []replayItem
	for _, it := range o.items {
		if it.visible() {
			layout = append(layout, it.placeholder(""))
		}
	}
	return layout
}

// visible reports whether the item is part of a [Message]'s text or calls.
func (it *outputItem) visible() bool {
	return it.Type == itemCall || it.Type == itemMessage && it.final() != ""
}

func (it *outputItem) placeholder(id string) replayItem {
	if it.Type == itemCall {
		return replayItem{Type: itemCall, ID: id}
	}
	return replayItem{Type: itemMessage, ID: id, Phase: it.Phase, Length: len(it.final())}
}
