package globals

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dop251/goja"
)

// console is the console object, as a goja.DynamicObject: most scripts use one
// of its methods, and pay for making only that. All levels print alike.
type console struct {
	*Globals
	properties map[string]goja.Value // methods made so far, and what the script assigned
	indent     int
	counts     map[string]int
	timers     map[string]time.Time
}

func newConsole(g *Globals) *goja.Object {
	return g.vm.NewDynamicObject(&console{
		Globals:    g,
		properties: map[string]goja.Value{},
		counts:     map[string]int{},
		timers:     map[string]time.Time{},
	})
}

type consoleMethod struct {
	name string
	body func(*console, goja.FunctionCall)
}

var consoleMethods = []consoleMethod{
	{"log", (*console).log},
	{"info", (*console).log},
	{"warn", (*console).log},
	{"error", (*console).log},
	{"debug", (*console).log},
	{"trace", (*console).trace},
	{"dir", (*console).dir},
	{"table", (*console).table},
	{"assert", (*console).assert},
	{"group", (*console).group},
	{"groupCollapsed", (*console).group},
	{"groupEnd", (*console).groupEnd},
	{"count", (*console).count},
	{"countReset", (*console).countReset},
	{"time", (*console).time},
	{"timeLog", (*console).timeLog},
	{"timeEnd", (*console).timeEnd},
}

func (c *console) Get(name string) goja.Value {
	if value, ok := c.properties[name]; ok {
		return value
	}
	i := slices.IndexFunc(consoleMethods, func(m consoleMethod) bool { return m.name == name })
	if i < 0 {
		return nil
	}
	c.properties[name] = method(c.vm, name, func(args goja.FunctionCall) goja.Value {
		consoleMethods[i].body(c, args)
		return goja.Undefined()
	})
	return c.properties[name]
}

func (c *console) Set(name string, value goja.Value) bool {
	c.properties[name] = value
	return true
}

func (c *console) Has(name string) bool { return c.Get(name) != nil }

func (*console) Delete(string) bool { return false }

func (*console) Keys() (names []string) {
	for _, m := range consoleMethods {
		names = append(names, m.name)
	}
	return names
}

func (c *console) print(text string) {
	if c.indent > 0 {
		text = strings.Repeat(" ", c.indent) + indentRest(text, c.indent)
	}
	c.host.Print(text + "\n")
}

func (c *console) log(args goja.FunctionCall) { c.print(c.sprint(args.Arguments)) }

func (c *console) trace(args goja.FunctionCall) {
	here := c.vm.NewTypeError("")
	c.print(c.titled("Trace", args.Arguments) + scriptFrames(stringAt(here, "stack")))
}

func (c *console) dir(args goja.FunctionCall) {
	depth := float64(maxDepth)
	if options, ok := args.Argument(1).(*goja.Object); ok {
		if v := options.Get("depth"); goja.IsNumber(v) && v.ToFloat() < depth {
			depth = max(v.ToFloat(), -1)
		}
	}
	c.print(c.inspect(args.Argument(0), int(depth)))
}

func (c *console) assert(args goja.FunctionCall) {
	if !args.Argument(0).ToBoolean() {
		c.print(c.titled("Assertion failed", afterFirst(args)))
	}
}

func (c *console) titled(title string, args []goja.Value) string {
	if len(args) == 0 {
		return title
	}
	return title + ": " + c.sprint(args)
}

func (c *console) group(args goja.FunctionCall) {
	if len(args.Arguments) > 0 {
		c.log(args)
	}
	c.indent += 2
}

func (c *console) groupEnd(goja.FunctionCall) { c.indent = max(c.indent-2, 0) }

func (c *console) count(args goja.FunctionCall) {
	name := labelArgument(args)
	c.counts[name]++
	c.print(fmt.Sprintf("%s: %d", name, c.counts[name]))
}

func (c *console) countReset(args goja.FunctionCall) { delete(c.counts, labelArgument(args)) }

func (c *console) time(args goja.FunctionCall) { c.timers[labelArgument(args)] = time.Now() }

func (c *console) timeLog(args goja.FunctionCall) {
	name := labelArgument(args)
	started, ok := c.timers[name]
	if !ok {
		c.print("Warning: no timer " + quote(name) + "; start it with console.time()")
		return
	}
	elapsed := time.Since(started).Seconds()
	text := fmt.Sprintf("%s: %.3fs", name, elapsed)
	if elapsed < 1 {
		text = fmt.Sprintf("%s: %.3fms", name, elapsed*1000)
	}
	for _, v := range afterFirst(args) {
		text += " " + c.Format(v)
	}
	c.print(text)
}

func (c *console) timeEnd(args goja.FunctionCall) {
	c.timeLog(args)
	delete(c.timers, labelArgument(args))
}

func labelArgument(args goja.FunctionCall) string {
	if name := args.Argument(0); defined(name) {
		return name.String()
	}
	return "default"
}

func afterFirst(args goja.FunctionCall) []goja.Value {
	return args.Arguments[min(1, len(args.Arguments)):]
}
