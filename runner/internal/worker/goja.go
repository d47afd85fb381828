package worker

import (
	"reflect"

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

// innermost returns the script's innermost position in stack.
func innermost(stack []goja.StackFrame) (file.Position, bool) {
	for _, frame := range stack {
		if frame.SrcName() == script.Name {
			return frame.Position(), true
		}
	}
	return file.Position{}, false
}
