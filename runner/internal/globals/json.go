package globals

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dop251/goja"
)

// jsonParse returns a JSON.parse that skips a byte order mark, and reads
// well-formed text several times faster than goja's, which is left every error
// and every reviver.
func jsonParse(vm *goja.Runtime) native {
	parse := builtin(vm, "JSON", "parse")
	return func(c goja.FunctionCall) goja.Value {
		input, reviver := c.Argument(0), c.Argument(1)
		if goja.IsString(input) {
			text, marked := strings.CutPrefix(input.String(), "\uFEFF")
			if goja.IsUndefined(reviver) && utf8.ValidString(text) && json.Valid([]byte(text)) {
				return (&jsonReader{vm: vm, rest: text}).value()
			}
			if marked {
				input = vm.ToValue(text)
			}
		}
		return call(vm, parse, c.This, input, reviver)
	}
}

// A jsonReader builds values from text that is known to be valid JSON, which
// also bounds its depth.
type jsonReader struct {
	vm   *goja.Runtime
	rest string

	items []any // of the arrays that are open, as goja takes them
}

// next skips to the next value or closing bracket, and returns its first byte.
func (r *jsonReader) next() byte {
	for r.rest[0] <= ' ' || r.rest[0] == ',' || r.rest[0] == ':' {
		r.rest = r.rest[1:]
	}
	return r.rest[0]
}

func (r *jsonReader) take(n int) (token string) {
	token, r.rest = r.rest[:n], r.rest[n:]
	return token
}

func (r *jsonReader) value() goja.Value {
	switch r.next() {
	case '{':
		return r.object()
	case '[':
		return r.array()
	case '"':
		return r.vm.ToValue(r.string())
	case 't':
		r.take(len("true"))
		return r.vm.ToValue(true)
	case 'f':
		r.take(len("false"))
		return r.vm.ToValue(false)
	case 'n':
		r.take(len("null"))
		return goja.Null()
	}
	digits := len(r.rest) - len(strings.TrimLeft(r.rest, "0123456789+-.eE"))
	number, _ := strconv.ParseFloat(r.take(digits), 64) // one that is too large is infinite
	return r.vm.ToValue(number)
}

func (r *jsonReader) object() goja.Value {
	object := r.vm.NewObject()
	for r.take(1); r.next() != '}'; {
		name := r.string()
		check(object.DefineDataProperty(name, r.value(), goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_TRUE))
	}
	r.take(1)
	return object
}

func (r *jsonReader) array() goja.Value {
	start := len(r.items)
	for r.take(1); r.next() != ']'; {
		item := r.value()
		r.items = append(r.items, item)
	}
	r.take(1)
	array := r.vm.NewArray(r.items[start:]...)
	r.items = r.items[:start]
	return array
}

func (r *jsonReader) string() string {
	end, escaped := 1, false
	for ; r.rest[end] != '"'; end++ {
		if r.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := r.take(end + 1)
	if !escaped {
		return strings.Clone(quoted[1:end]) // or it would keep the whole text alive
	}
	var text string
	check(json.Unmarshal([]byte(quoted), &text))
	return text
}
