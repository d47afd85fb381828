// Package globals owns the web globals of a script's runtime: the console and
// its rendering of values, URL, text encoding, cloning, abort signals, fetch's
// classes, and the built-ins that goja lacks.
// Timers and helpers belong to the event loop.
//
// Every script gets a new runtime, so nothing is built until a script names it.
package globals

import (
	"time"

	"github.com/dop251/goja"
)

// Host is what the globals need from the event loop.
type Host struct {
	// Print receives console output, which ends in a newline.
	Print func(text string)
	// After calls run on the runtime's goroutine once ms milliseconds have
	// passed. It serves AbortSignal.timeout, whose timer should not keep a
	// finished script waiting. run returns normally even when interrupted.
	After func(ms float64, run func())
	// Hint returns a sentence to print after an error's message, or "".
	// It may be nil.
	Hint func(errorMessage string) string
	// Fetch starts a request, given as plain data, and returns a promise of
	// what js/fetch.js calls Received.
	Fetch func(request goja.Value) (response goja.Value, cancel func())
}

// Globals are the globals of one runtime. Like the runtime, they are for one
// goroutine at a time.
type Globals struct {
	vm         *goja.Runtime
	host       Host
	started    time.Time
	modules    map[string]*goja.Object // the exports of those built so far
	intrinsics *intrinsics             // nil until an object is printed
}

// Install gives vm its globals. Scripts may shadow them and assign to them (in
// strict mode, as globalThis.name), and a global that the caller sets on vm
// takes precedence.
func Install(vm *goja.Runtime, host Host) *Globals {
	g := &Globals{vm: vm, host: host, started: time.Now()}
	// One object in the global object's prototype chain answers for every
	// name, which is far cheaper than an accessor for each.
	global, lazy := vm.GlobalObject(), vm.NewDynamicObject(lazyGlobals{g})
	check(lazy.SetPrototype(global.Prototype()))
	check(global.SetPrototype(lazy))
	return g
}

// Format returns what console.log(v) prints, without the newline. Printing can
// run the script's code, so like a native function it may panic with a goja
// exception or interruption.
func (g *Globals) Format(v goja.Value) string {
	if goja.IsString(v) {
		return v.String()
	}
	return g.inspect(v, maxDepth)
}

// moduleOf names the module that exports a global, or returns "".
func moduleOf(global string) string {
	switch global {
	case "console":
		return "console"
	case "URL", "URLSearchParams":
		return "url"
	case "TextEncoder", "TextDecoder", "atob", "btoa":
		return "encoding"
	case "AbortController", "AbortSignal":
		return "abort"
	case "fetch", "Headers", "Request", "Response":
		return "fetch"
	case "structuredClone":
		return "clone"
	case "DOMException", "crypto", "performance", "queueMicrotask":
		return "platform"
	}
	return ""
}

// module returns a module's exports, building them on first use.
func (g *Globals) module(name string) *goja.Object {
	if exports, ok := g.modules[name]; ok {
		return exports
	}
	var exports *goja.Object
	switch name {
	case "console":
		exports = object(g.vm, members{"console": newConsole(g)})
	case "url":
		exports = load(g.vm, name, g.urlNatives())
	case "encoding":
		exports = load(g.vm, name, g.encodingNatives())
	case "fetch":
		exports = load(g.vm, name, g.fetchNatives())
	case "abort":
		exports = load(g.vm, name, members{"after": g.after})
	case "platform":
		exports = load(g.vm, name, g.platformNatives())
	case "clone":
		exports = load(g.vm, name, members{"kindOf": func(o *goja.Object) string { return string(kindOf(o)) }})
	}
	if g.modules == nil {
		g.modules = map[string]*goja.Object{}
	}
	g.modules[name] = exports
	return exports
}

// lazyGlobals is a goja.DynamicObject that builds a global when it is first
// read. Assignments never reach it: they land on the global object.
type lazyGlobals struct{ g *Globals }

func (l lazyGlobals) Get(name string) goja.Value {
	module := moduleOf(name)
	if module == "" {
		return nil
	}
	return l.g.module(module).Get(name)
}

func (lazyGlobals) Has(name string) bool        { return moduleOf(name) != "" }
func (lazyGlobals) Set(string, goja.Value) bool { return false }
func (lazyGlobals) Delete(string) bool          { return false }
func (lazyGlobals) Keys() []string              { return nil }
