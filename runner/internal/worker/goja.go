package worker

import (
	"reflect"
	"slices"

	"github.com/dop251/goja"
	"github.com/dop251/goja/file"

	"github.com/berth/berth/runner/internal/script"
)

var promiseType = reflect.TypeFor[*goja.Promise]()

// check rethrows an error from the runtime, which is how a native function
// passes on an exception or an interruption.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

// must is check for a call that also has a value.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func isArray(v goja.Value) bool {
	object, ok := v.(*goja.Object)
	return ok && object.ClassName() == "Array"
}

func isPromise(v goja.Value) bool { return v != nil && v.ExportType() == promiseType }

// holdsPromise reports whether v or one of its fields is a promise.
func holdsPromise(v goja.Value) bool {
	object, ok := v.(*goja.Object)
	return ok && (isPromise(v) || slices.ContainsFunc(object.Keys(), func(key string) bool { return isPromise(object.Get(key)) }))
}

// innermost returns the script's innermost position in stack.
func innermost(stack []goja.StackFrame) (file.Position, bool) {
	for _, frame := range stack {
		if frame.SrcName() == script.Name {
			return frame.Position(), true
		}
	}
	return file.Position{}, false
}
