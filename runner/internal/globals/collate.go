package globals

import (
	"strings"
	"unicode"

	"github.com/dop251/goja"
	"golang.org/x/text/collate"
	"golang.org/x/text/language"
	"golang.org/x/text/unicode/norm"
)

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

// prepare stands in for two of the collator's options: Numeric puts v1.9 before
// v1.0.2, and IgnoreDiacritics alone still tells a from á.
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
