package provider

import (
	"encoding/json"
	"strings"
)

// isSet reports whether a field was sent with a value other than null.
func isSet(raw json.RawMessage) bool { return len(raw) > 0 && string(raw) != "null" }

func isString(raw json.RawMessage) bool { return len(raw) > 0 && raw[0] == '"' }

// opensObject reports whether text starts as a JSON object does.
func opensObject(text string) bool { return strings.HasPrefix(strings.TrimSpace(text), "{") }

// jsonText returns a string's value, nothing for null, and any other value's source.
func jsonText(raw json.RawMessage) string {
	var s string
	if json.Unmarshal(raw, &s) != nil {
		return string(raw)
	}
	return s
}

// mustJSON is for values made of strings and of JSON that was already parsed,
// which always encode.
func mustJSON[T any](value T) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// joinPieces rebuilds a field that was sent in pieces. Strings are joined and
// objects merged; of other values, the last counts.
func joinPieces(pieces []json.RawMessage) json.RawMessage {
	const maxDepth = 4
	switch {
	case len(pieces) == 0:
		return nil
	case !isString(pieces[0]):
		return mergeObjects(pieces, maxDepth)
	}
	var text strings.Builder
	for _, piece := range pieces {
		text.WriteString(jsonText(piece))
	}
	return mustJSON(text.String())
}

func mergeObjects(pieces []json.RawMessage, depth int) json.RawMessage {
	last := pieces[len(pieces)-1]
	if len(pieces) == 1 || depth == 0 {
		return last
	}
	byName := map[string][]json.RawMessage{}
	for _, piece := range pieces {
		var fields map[string]json.RawMessage
		if json.Unmarshal(piece, &fields) != nil {
			return last
		}
		for name, value := range fields {
			if isSet(value) || byName[name] == nil {
				byName[name] = append(byName[name], value)
			}
		}
	}
	merged := map[string]json.RawMessage{}
	for name, values := range byName {
		merged[name] = mergeObjects(values, depth-1)
	}
	return mustJSON(merged)
}
