package globals

import (
	"embed"
	"sync"

	"github.com/dop251/goja"
)

// Each file in js evaluates to a function, which takes the Go functions it
// needs and returns its exports.
//
//go:embed js/*.js
var sources embed.FS

// programs holds a *goja.Program for each module compiled so far. Programs are
// immutable, so all runtimes share them.
var programs sync.Map

// members are the properties of an object, as values that goja can convert.
type members map[string]any

// load evaluates an embedded module in vm and returns its exports.
func load(vm *goja.Runtime, name string, natives members) *goja.Object {
	program, ok := programs.Load(name)
	if !ok {
		source := must(sources.ReadFile("js/" + name + ".js"))
		program = goja.MustCompile("globals:"+name, string(source), true)
		programs.Store(name, program)
	}
	build := must(vm.RunProgram(program.(*goja.Program)))
	return call(vm, build, goja.Undefined(), object(vm, natives)).ToObject(vm)
}

func object(vm *goja.Runtime, properties members) *goja.Object {
	o := vm.NewObject()
	for name, value := range properties {
		check(o.Set(name, value))
	}
	return o
}

// method makes a function that has its own name rather than a Go symbol's.
func method(vm *goja.Runtime, name string, body func(goja.FunctionCall) goja.Value) *goja.Object {
	fn := vm.ToValue(body).ToObject(vm)
	check(fn.DefineDataProperty("name", vm.ToValue(name), goja.FLAG_FALSE, goja.FLAG_TRUE, goja.FLAG_FALSE))
	return fn
}

// call calls fn, and throws what it throws.
func call(vm *goja.Runtime, fn, this goja.Value, args ...goja.Value) goja.Value {
	callable, ok := goja.AssertFunction(fn)
	if !ok {
		panic(vm.NewTypeError("a built-in function has been replaced by something that is not a function"))
	}
	return must(callable(this, args...))
}

// check passes an exception or interruption on to the script, the way goja
// expects of native functions: by panicking.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// builtin returns a property of a global, such as Array.from.
func builtin(vm *goja.Runtime, global, property string) goja.Value {
	return vm.Get(global).ToObject(vm).Get(property)
}

// stringAt returns a property if it is a string, and otherwise "".
func stringAt(o *goja.Object, name string) string {
	if v := o.Get(name); goja.IsString(v) {
		return v.String()
	}
	return ""
}

// defined reports whether a property that was read has a value.
func defined(v goja.Value) bool { return v != nil && !goja.IsUndefined(v) }
