package globals

import (
	"strings"

	"github.com/dop251/goja"
)

// sprint renders the arguments of console.log. A string that others follow is
// a template.
func (g *Globals) sprint(args []goja.Value) string {
	var parts []string
	if len(args) > 1 && goja.IsString(args[0]) {
		var text string
		text, args = g.expand(args[0].String(), args[1:])
		parts = append(parts, text)
	}
	for _, v := range args {
		parts = append(parts, g.Format(v))
	}
	return strings.Join(parts, " ")
}

// expand fills in a template's verbs, and returns the arguments left over.
func (g *Globals) expand(template string, args []goja.Value) (string, []goja.Value) {
	var b strings.Builder
	for {
		before, rest, _ := strings.Cut(template, "%")
		if rest == "" {
			return b.String() + template, args
		}
		b.WriteString(before)
		switch verb := rest[0]; {
		case verb == '%':
			b.WriteByte('%')
			template = rest[1:]
		case len(args) > 0 && strings.IndexByte("sdifjoOc", verb) >= 0:
			b.WriteString(g.convert(verb, args[0]))
			template, args = rest[1:], args[1:]
		default:
			b.WriteByte('%')
			template = rest
		}
	}
}

func (g *Globals) convert(verb byte, v goja.Value) string {
	switch verb {
	case 's':
		if o, ok := v.(*goja.Object); ok && definesToString(o) {
			return o.String()
		}
		return g.Format(v)
	case 'd':
		return g.number("Number", v)
	case 'i':
		return g.number("parseInt", v)
	case 'f':
		return g.number("parseFloat", v)
	case 'j':
		return g.json(v)
	case 'c':
		return "" // Styles have no meaning in plain text.
	}
	return g.inspect(v, maxDepth)
}

func (g *Globals) number(converter string, v goja.Value) string {
	if _, ok := v.(*goja.Symbol); ok {
		return "NaN"
	}
	if goja.IsBigInt(v) && converter != "parseFloat" {
		return primitive(v)
	}
	return primitive(call(g.vm, g.vm.Get(converter), goja.Undefined(), v))
}

func (g *Globals) json(v goja.Value) (text string) {
	thrown := g.vm.Try(func() {
		text = call(g.vm, builtin(g.vm, "JSON", "stringify"), goja.Undefined(), v).String()
	})
	if thrown == nil {
		return text
	}
	// Only its message tells a cycle from any other TypeError.
	if !strings.Contains(thrown.Value().String(), "circular structure") {
		panic(thrown)
	}
	return "[Circular]"
}

// definesToString reports whether o has a toString that is not goja's own.
func definesToString(o *goja.Object) bool {
	toString, ok := o.Get("toString").(*goja.Object)
	return ok && !strings.Contains(toString.String(), "[native code]")
}
