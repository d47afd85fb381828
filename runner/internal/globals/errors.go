package globals

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dop251/goja"
)

const (
	scriptName = "script" // the name under which the host compiles scripts
	maxFrames  = 10
)

// errorText renders an error's name, its message with the host's hint, and
// where in the script it arose.
func (g *Globals) errorText(o *goja.Object) string {
	text, message := cmp.Or(stringAt(o, "name"), "Error"), stringAt(o, "message")
	if class := constructorName(o); text == "Error" && strings.HasSuffix(class, "Error") {
		text = class
	}
	if message != "" {
		text += ": " + message
	}
	if g.host.Hint != nil {
		if hint := g.host.Hint(message); hint != "" {
			text = strings.TrimSuffix(text, ".") + ". " + hint
		}
	}
	// The stack opens with the message, in which anything may look like a frame.
	stack := stringAt(o, "stack")
	if _, rest, ok := strings.Cut(stack, ": "+message+"\n"); ok {
		stack = rest
	}
	if frames := scriptFrames(stack); frames != "" {
		return strings.TrimSuffix(text, "\n") + frames
	}
	return text
}

// scriptFrames picks the script's own frames from a stack in goja's format,
// "\tat fn (script:3:9(12))", and puts a newline before each.
func scriptFrames(stack string) string {
	var frames []string
	for line := range strings.Lines(stack) {
		place, ok := strings.CutPrefix(line, "\tat ")
		if !ok {
			continue
		}
		function := ""
		if i := strings.LastIndex(place, " ("); i >= 0 {
			function, place = place[:i], place[i+len(" ("):]
		}
		position, ok := strings.CutPrefix(place, scriptName+":")
		if !ok {
			continue
		}
		lineNumber, _, _ := strings.Cut(position, ":")
		if place = scriptName + ":" + lineNumber; function != "" {
			place = function + " (" + place + ")"
		}
		if frames = append(frames, "\n    at "+place); len(frames) == maxFrames {
			break
		}
	}
	return strings.Join(frames, "")
}

// inErrorText reports whether showing a property would repeat the error's text.
func (in *inspector) inErrorText(o *goja.Object, key string) bool {
	value := stringAt(in.descriptor(o, in.vm.ToValue(key)), "value")
	return value != "" && (key == "name" || key == "stack" || strings.Contains(stringAt(o, "message"), value))
}

// nestedErrors renders an error's cause and an AggregateError's errors, which
// matter although they are not enumerable.
func (in *inspector) nestedErrors(o *goja.Object) (entries []string) {
	own, enumerable := o.GetOwnPropertyNames(), o.Keys()
	for _, key := range []string{"cause", "errors"} {
		if slices.Contains(own, key) && !slices.Contains(enumerable, key) {
			entries = append(entries, "["+key+"]: "+in.property(o, in.vm.ToValue(key)))
		}
	}
	return entries
}
