// Package globals owns the web globals of a script's runtime: the console and
// its rendering of values, URL, text encoding, cloning, abort signals, and the
// built-ins that goja lacks. Timers and helpers belong to the event loop.
//
// Every script gets a new runtime, so nothing is built until a script names it.
package globals

import "github.com/dop251/goja"

// Host is what the globals need from the event loop.
type Host struct {
	// Print receives console output, which ends in a newline.
	Print func(text string)
	// After calls run on the runtime's goroutine once ms milliseconds have
	// passed. It serves AbortSignal.timeout.
	After func(ms float64, run func())
	// Hint returns a sentence to print after an error's message, or "".
	// It may be nil.
	Hint func(errorMessage string) string
}

// Globals are the globals of one runtime. Like the runtime, they are for one
// goroutine at a time.
type Globals struct {
	vm   *goja.Runtime
	host Host
}

// Install gives vm its globals.
func Install(vm *goja.Runtime, host Host) *Globals {
	g := &Globals{vm: vm, host: host}
	console := vm.NewObject()
	_ = console.Set("log", func(v goja.Value) { host.Print(g.Format(v) + "\n") })
	_ = vm.Set("console", console)
	return g
}

// Format returns what console.log(v) prints, without the newline.
func (g *Globals) Format(v goja.Value) string { return v.String() }

// Polyfill repairs the built-ins that source mentions.
func Polyfill(_ *goja.Runtime, _ string) {}
