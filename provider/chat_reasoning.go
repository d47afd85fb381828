package provider

import (
	"encoding/json"
	"strings"
)

// chatReasoning gathers the fields in which servers send reasoning, both to show
// it and to send it back.
type chatReasoning struct {
	pieces  map[string][]json.RawMessage // by field
	details []*reasoningBlock

	shown  strings.Builder
	source string // the field that is shown; servers send the same text in several
}

// add returns the text to show for d.
func (r *chatReasoning) add(d *chatDelta) string {
	before := r.shown.Len()
	r.addField("reasoning_content", d.ReasoningContent)
	r.addField("reasoning", d.Reasoning)
	r.addField("reasoning_text", d.ReasoningText)
	r.keep("reasoning_opaque", d.ReasoningOpaque)
	for _, detail := range d.ReasoningDetails {
		r.addDetail(detail)
	}
	r.addField("extra_content", d.ExtraContent)
	return r.shown.String()[before:]
}

func (r *chatReasoning) addField(name string, value json.RawMessage) {
	r.keep(name, value)
	if isString(value) {
		r.show(name, jsonText(value))
	}
}

func (r *chatReasoning) keep(name string, value json.RawMessage) {
	if !isSet(value) {
		return
	}
	if r.pieces == nil {
		r.pieces = map[string][]json.RawMessage{}
	}
	r.pieces[name] = append(r.pieces[name], value)
}

func (r *chatReasoning) addDetail(raw json.RawMessage) {
	var piece map[string]json.RawMessage
	if json.Unmarshal(raw, &piece) != nil || len(piece) == 0 {
		return
	}
	if len(r.details) == 0 || !r.details[len(r.details)-1].continuedBy(piece) {
		r.details = append(r.details, &reasoningBlock{fields: map[string]json.RawMessage{}})
	}
	r.show("reasoning_details", r.details[len(r.details)-1].add(piece))
}

func (r *chatReasoning) show(source, text string) {
	if text != "" && (r.source == "" || r.source == source) {
		r.source = source
		r.shown.WriteString(text)
	}
}

// fields returns each field as it would have come without streaming.
func (r *chatReasoning) fields() map[string]json.RawMessage {
	fields := map[string]json.RawMessage{}
	for name, pieces := range r.pieces {
		fields[name] = joinPieces(pieces)
	}
	var details []map[string]json.RawMessage
	for _, block := range r.details {
		if block.text.Len() > 0 {
			block.fields[textField(block.fields)] = mustJSON(block.text.String())
		}
		details = append(details, block.fields)
	}
	fields["reasoning_details"] = mustJSON(details)
	return fields
}

// A reasoningBlock is one entry of reasoning_details. Its signature covers its
// whole text, so the pieces must go back as one entry.
type reasoningBlock struct {
	fields map[string]json.RawMessage
	text   strings.Builder
}

// textField names the field that holds an entry's text, or is "" for an opaque one.
func textField(entry map[string]json.RawMessage) string {
	switch jsonText(entry["type"]) {
	case "reasoning.text":
		return "text"
	case "reasoning.summary":
		return "summary"
	}
	return ""
}

func (b *reasoningBlock) continuedBy(piece map[string]json.RawMessage) bool {
	field := textField(piece)
	if field == "" || field != textField(b.fields) {
		return false
	}
	if jsonText(b.fields["signature"]) != "" && jsonText(piece[field]) != "" && !isSet(piece["index"]) {
		return false
	}
	for _, name := range []string{"index", "id", "signature"} {
		if have, got := jsonText(b.fields[name]), jsonText(piece[name]); have != "" && got != "" && have != got {
			return false
		}
	}
	return true
}

// add returns the piece's text.
func (b *reasoningBlock) add(piece map[string]json.RawMessage) string {
	for name, value := range piece {
		if b.fields[name] == nil || jsonText(value) != "" {
			b.fields[name] = value
		}
	}
	field := textField(piece)
	if field == "" {
		return ""
	}
	text := jsonText(piece[field])
	b.text.WriteString(text)
	return text
}
