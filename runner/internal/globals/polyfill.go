package globals

import (
	"strings"

	"github.com/dop251/goja"
)

// Polyfill adds or repairs the built-ins that source mentions: Array.fromAsync,
// toLocaleString of numbers, the options of localeCompare, and JSON.parse.
// Call it before vm runs any script.
func Polyfill(vm *goja.Runtime, source string) {
	prototype := func(class string) goja.Value { return builtin(vm, class, "prototype") }
	if strings.Contains(source, "JSON") && strings.Contains(source, "parse") {
		patch(vm, vm.Get("JSON"), "parse", jsonParse(vm))
	}
	if strings.Contains(source, "fromAsync") {
		patch(vm, vm.Get("Array"), "fromAsync", deferred(vm, "fromAsync"))
	}
	if strings.Contains(source, "toLocaleString") {
		format := deferred(vm, "toLocaleString")
		patch(vm, prototype("Number"), "toLocaleString", format)
		patch(vm, prototype("BigInt"), "toLocaleString", format)
	}
	if strings.Contains(source, "localeCompare") {
		patch(vm, prototype("String"), "localeCompare", localeCompare(vm))
	}
}

type native = func(goja.FunctionCall) goja.Value

func patch(vm *goja.Runtime, owner goja.Value, name string, body native) {
	check(owner.ToObject(vm).DefineDataProperty(name, method(vm, name, body), goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_FALSE))
}

// deferred stands for an export of js/polyfill.js, and loads it when called.
func deferred(vm *goja.Runtime, name string) native {
	var fn goja.Value
	return func(c goja.FunctionCall) goja.Value {
		if fn == nil {
			fn = load(vm, "polyfill", nil).Get(name)
		}
		return call(vm, fn, c.This, c.Arguments...)
	}
}
