package worker

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/dop251/goja"

	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/runner/internal/jsenv"
	"github.com/berth/berth/runner/internal/repair"
)

// maxReported bounds the repairs, and the failures of unawaited promises, that a result lists.
const maxReported = 5

var nodeOnly = regexp.MustCompile(`\b(require|process|module|exports|Buffer|fs|path|__dirname|Deno|Bun) is not defined|Dynamic require of`)

// useText follows an error that a template literal may have caused.
const useText = "If a template literal holds backticks or ${…} that are meant as text, pass that content in " +
	"the tool's `text` argument instead, and use it as text.name.\n"

var (
	misuse = regexp.MustCompile(`Uncaught (?:Type|Reference)Error: (.*)`)
	// spanAsTag finds `a `.b` c`, which parses as a literal, an expression and a tagged literal.
	spanAsTag = regexp.MustCompile("[\\w:] `[-./*<+%]+(\\w+)[^`\\s]*`")
)

// outcome returns the script's status and the end of its output.
func (r *run) outcome() (execution.Status, string) {
	var status execution.Status
	var out strings.Builder
	if r.fatal == nil {
		thrown := r.thrown
		r.thrown = nil
		// Formatting runs the script's getters, so it counts as computing time.
		r.enter(func() { status = r.report(&out, thrown) })
		if len(r.thrown) > 0 {
			return execution.StatusError, out.String() + "Error: printing the script's result threw an exception\n"
		}
	}

	if overflow, ok := errors.AsType[*goja.StackOverflowError](r.fatal); ok {
		return execution.StatusError, "RangeError: Maximum call stack size exceeded\n" + at(overflow.Stack())
	}
	if stopped, ok := errors.AsType[*goja.InterruptedError](r.fatal); ok {
		return execution.StatusTimeout, "Stopped\n" + at(stopped.Stack())
	}
	switch {
	case errors.Is(r.fatal, errComputeTime):
		return execution.StatusTimeout, ""
	case r.fatal != nil:
		return execution.StatusError, line(r.fatal.Error())
	}
	return status, out.String()
}

// report writes the script's value, and all that went wrong.
func (r *run) report(out *strings.Builder, thrown []goja.Value) execution.Status {
	var failures []string
	for _, value := range thrown {
		failures = append(failures, "Uncaught "+r.globals.Format(value))
	}
	switch {
	case r.body == nil:
	case r.body.State() == goja.PromiseStateRejected:
		failures = append(failures, "Uncaught "+r.globals.Format(r.body.Result()))
	case r.body.State() == goja.PromiseStateFulfilled:
		if value := r.body.Result(); !goja.IsUndefined(value) {
			out.WriteString(r.globals.Format(value))
		}
	case len(failures) == 0:
		failures = append(failures, "Error: the script awaits a promise that nothing can settle")
	}

	unawaited := slices.DeleteFunc(slices.Clone(r.unhandled), func(p *goja.Promise) bool { return p == r.body })
	for _, p := range unawaited[:min(len(unawaited), maxReported)] {
		failures = append(failures, "Uncaught (in a promise that was not awaited) "+r.globals.Format(p.Result()))
	}
	if more := len(unawaited) - maxReported; more > 0 {
		failures = append(failures, fmt.Sprintf("[%d more promises failed.]", more))
	}

	if len(failures) == 0 {
		return execution.StatusOK
	}
	if out.Len() > 0 {
		out.WriteString("\n")
	}
	for _, failure := range failures {
		out.WriteString(line(failure))
	}
	return execution.StatusError
}

// at names the script's innermost line in stack.
func at(stack []goja.StackFrame) string {
	if position, ok := innermost(stack); ok {
		return fmt.Sprintf("    at %s:%d\n", jsenv.ScriptName, position.Line)
	}
	return ""
}

func describeSyntaxError(err error, source string) string {
	text := line(err.Error())
	if syntax, ok := errors.AsType[*jsenv.SyntaxError](err); ok && syntax.Module {
		return text + line(notNode())
	}
	if strings.Contains(source, "`") {
		text += useText
	}
	return text
}

// describeRepairs returns the line that tells the model of repairs, if there were any.
func describeRepairs(repaired []repair.Lines) string {
	if len(repaired) == 0 {
		return ""
	}
	var places []string
	for _, lines := range repaired[:min(len(repaired), maxReported)] {
		place := fmt.Sprintf("line %d", lines.First)
		if lines.Last > lines.First {
			place = fmt.Sprintf("lines %d-%d", lines.First, lines.Last)
		}
		places = append(places, place)
	}
	if more := len(repaired) - maxReported; more > 0 {
		places = append(places, fmt.Sprintf("and %d more", more))
	}
	var kept string
	if i := slices.IndexFunc(repaired, func(l repair.Lines) bool { return l.Kept > 0 }); i >= 0 {
		kept = fmt.Sprintf(" At least one ${…} was kept as text and not substituted, the first at line %d.", repaired[i].Kept)
	}
	return "[The script did not parse, so unescaped text was repaired in the template literals at " + strings.Join(places, ", ") +
		"." + kept + " Pass such content in the tool's `text` argument, where it needs no escaping.]\n"
}

// failedAsTag reports whether output holds the error of a literal whose
// unescaped backticks parsed by accident. It goes by the message, since goja
// has no true line for a failed tag.
func failedAsTag(output, source string) bool {
	match := misuse.FindStringSubmatch(output)
	if match == nil {
		return false
	}
	message := match[1]
	if strings.HasPrefix(message, "Value is not an object") && strings.Contains(source, "\n```") {
		return true // the text before a fence was the tag
	}
	return slices.ContainsFunc(spanAsTag.FindAllStringSubmatch(source, -1), func(span []string) bool {
		return strings.HasPrefix(message, span[1]+" is not") || strings.HasSuffix(message, "'"+span[1]+"'")
	})
}

// hint returns advice to print after an error whose message doesn't name its
// cause, or "".
func hint(message string) string {
	switch {
	case nodeOnly.MatchString(message):
		return notNode()
	case strings.Contains(message, "Invalid array or string length"):
		return "The value may be too large to hold in memory. Work on less data at a time."
	}
	return ""
}

func notNode() string {
	var names []string
	for _, decl := range helper.Builtin() {
		names = append(names, decl.Name)
	}
	return "This is not Node: there is no require, import or process. Use the global helpers: " + strings.Join(names, ", ") + "."
}
