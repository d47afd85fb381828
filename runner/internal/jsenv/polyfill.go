package jsenv

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dop251/goja"
	"golang.org/x/text/collate"
	"golang.org/x/text/language"
	"golang.org/x/text/unicode/norm"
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

// deferred returns a function that loads an export of js/polyfill.js at its first
// call, and calls it.
func deferred(vm *goja.Runtime, name string) native {
	var fn goja.Value
	return func(c goja.FunctionCall) goja.Value {
		if fn == nil {
			fn = load(vm, "polyfill", nil).Get(name)
		}
		return call(vm, fn, c.This, c.Arguments...)
	}
}

// jsonParse returns a JSON.parse that skips a byte order mark, and parses
// well-formed text several times faster than goja's. Malformed text and calls with
// a reviver go to goja's.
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
		return strings.Clone(quoted[1:end]) // a substring would keep the whole text in memory
	}
	var text string
	check(json.Unmarshal([]byte(quoted), &text))
	return text
}

// collation is what the arguments of localeCompare ask for.
type collation struct {
	locale, sensitivity string
	numeric             bool
}

func localeCompare(vm *goja.Runtime) native {
	// A sort asks for the same collation every time, so the last one is kept.
	var (
		last     collation
		collator *collate.Collator
	)
	return func(c goja.FunctionCall) goja.Value {
		var wanted collation
		if locales := c.Argument(1); defined(locales) {
			wanted.locale, _, _ = strings.Cut(locales.String(), ",")
		}
		if options, ok := c.Argument(2).(*goja.Object); ok {
			numeric := options.Get("numeric")
			wanted.numeric, wanted.sensitivity = numeric != nil && numeric.ToBoolean(), stringAt(options, "sensitivity")
		}
		a, b := wanted.prepare(c.This.String()), wanted.prepare(c.Argument(0).String())
		if collator == nil || wanted != last {
			last, collator = wanted, wanted.collator()
		}
		return vm.ToValue(collator.CompareString(a, b))
	}
}

func (c collation) collator() *collate.Collator {
	var options []collate.Option
	switch c.sensitivity {
	case "base":
		options = append(options, collate.IgnoreCase, collate.IgnoreDiacritics)
	case "accent":
		options = append(options, collate.IgnoreCase)
	}
	return collate.New(language.Make(c.locale), options...)
}

// prepare rewrites text to replace two collator options that misbehave: Numeric
// puts v1.9 before v1.0.2, and IgnoreDiacritics alone still distinguishes a from
// á.
func (c collation) prepare(text string) string {
	if c.sensitivity == "case" {
		text = strings.Map(func(r rune) rune {
			if unicode.Is(unicode.Mn, r) {
				return -1
			}
			return r
		}, norm.NFD.String(text))
	}
	if c.numeric {
		text = orderNumbers(text)
	}
	return text
}

// orderNumbers rewrites each run of digits so that a longer number sorts after
// a shorter one: a 1 for each significant digit, a 0, then those digits.
func orderNumbers(text string) string {
	const digits = "0123456789"
	var b strings.Builder
	for {
		start := strings.IndexAny(text, digits)
		if start < 0 {
			return b.String() + text
		}
		rest := strings.TrimLeft(text[start:], digits)
		number := strings.TrimLeft(text[start:len(text)-len(rest)], "0")
		b.WriteString(text[:start] + strings.Repeat("1", len(number)) + "0" + number)
		text = rest
	}
}
