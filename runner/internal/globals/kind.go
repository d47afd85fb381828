package globals

import (
	"math/big"
	"reflect"

	"github.com/dop251/goja"
)

// kind is what an object really is, whatever its prototype claims. Kinds that
// are not listed here are goja's class names.
type kind string

const (
	kindArray       kind = "Array"
	kindArrayBuffer kind = "ArrayBuffer"
	kindBigInt      kind = "BigInt"
	kindBoolean     kind = "Boolean"
	kindDate        kind = "Date"
	kindError       kind = "Error"
	kindFunction    kind = "Function"
	kindMap         kind = "Map"
	kindNumber      kind = "Number"
	kindObject      kind = "Object"
	kindPromise     kind = "Promise"
	kindProxy       kind = "Proxy"
	kindRegExp      kind = "RegExp"
	kindSet         kind = "Set"
	kindString      kind = "String"
	kindTypedArray  kind = "TypedArray"
)

func kindOf(o *goja.Object) kind {
	exported := o.ExportType()
	if exported == reflect.TypeFor[goja.Proxy]() {
		return kindProxy
	}
	if _, ok := goja.AssertFunction(o); ok {
		return kindFunction
	}
	if class := kind(o.ClassName()); class != kindObject {
		return class
	}
	// goja gives the newer built-ins the class Object; their Go types differ.
	switch exported {
	case reflect.TypeFor[[][2]any]():
		return kindMap
	case reflect.TypeFor[[]any]():
		return kindSet
	case reflect.TypeFor[*goja.Promise]():
		return kindPromise
	case reflect.TypeFor[goja.ArrayBuffer]():
		return kindArrayBuffer
	case reflect.TypeFor[*big.Int]():
		return kindBigInt
	}
	if exported != nil && exported.Kind() == reflect.Slice {
		return kindTypedArray
	}
	return kindObject
}
