package globals

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/dop251/goja"
)

// primitive renders a value that is not an object.
func primitive(v goja.Value) string {
	if symbol, ok := v.(*goja.Symbol); ok {
		return "Symbol(" + symbol.String() + ")"
	}
	switch {
	case v == nil:
		return "undefined"
	case goja.IsString(v):
		return quote(v.String())
	case goja.IsBigInt(v):
		return v.String() + "n"
	case goja.IsNumber(v) && v.ToFloat() == 0 && math.Signbit(v.ToFloat()):
		return "-0"
	}
	return v.String()
}

// quote writes text as a literal, in the quotation marks that need no escaping.
func quote(text string) string {
	mark := '\''
	switch {
	case !strings.Contains(text, "'"):
	case !strings.Contains(text, `"`):
		mark = '"'
	case !strings.Contains(text, "`") && !strings.Contains(text, "${"):
		mark = '`'
	}
	var b strings.Builder
	b.Grow(len(text) + 2)
	b.WriteRune(mark)
	for _, r := range text {
		switch {
		case r == mark || r == '\\':
			b.WriteByte('\\')
			b.WriteRune(r)
		case !unicode.IsControl(r):
			b.WriteRune(r)
		case strings.ContainsRune("\b\t\n\f\r", r):
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		default:
			fmt.Fprintf(&b, `\x%02X`, r)
		}
	}
	b.WriteRune(mark)
	return b.String()
}

// quoteLines is quote, but writes a long text as a sum of its lines.
func quoteLines(text string, indent int) string {
	if length(text) <= max(16, lineWidth-indent-4) {
		return quote(text)
	}
	lines := slices.Collect(strings.Lines(text))
	for i, line := range lines {
		lines[i] = quote(line)
	}
	return strings.Join(lines, " +\n"+strings.Repeat(" ", indent+2))
}

// propertyName quotes a key unless it is a plain identifier.
func propertyName(key string) string {
	for i, r := range key {
		if letter := r == '_' || r < unicode.MaxASCII && unicode.IsLetter(r); !letter && (i == 0 || r < '0' || r > '9') {
			return quote(key)
		}
	}
	return cmp.Or(key, "''")
}
