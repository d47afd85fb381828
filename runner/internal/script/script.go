// Package script turns what a model wrote into a program that goja can run.
// Whatever it does to get there, line numbers stay the script's own.
package script

import (
	"strings"

	"github.com/dop251/goja"
	"github.com/dop251/goja/parser"
)

// Name is the script's file name in stack traces.
const Name = "script"

// The script is the body of an async function, which opens on its first line.
const (
	prologue = "(async function () {"
	epilogue = "\n})"
)

// Compile returns a program whose value is the script's function.
func Compile(source string) (*goja.Program, error) {
	source = unwrap(source)
	// A script's own sourceMappingURL comment must not be followed.
	program, err := compile(prologue+source+epilogue, parser.WithDisableSourceMaps)
	if err == nil {
		return program, nil
	}
	lowered, lowerErr := lower(source)
	if lowerErr != nil {
		return nil, lowerErr
	}
	return compile(lowered)
}

func compile(code string, opts ...parser.Option) (*goja.Program, error) {
	tree, err := goja.Parse(Name, code, opts...)
	if err != nil {
		return nil, err
	}
	return goja.CompileAST(tree, false)
}

// unwrap blanks what surrounds the code: a byte order mark, a #! line, or a
// Markdown fence. It can't wait for the parser to object, because a fenced
// script is valid JavaScript: three template literals in a row.
func unwrap(source string) string {
	source = strings.TrimPrefix(source, "\ufeff")
	if strings.HasPrefix(source, "#!") {
		return "//" + source
	}
	code := strings.TrimLeft(source, " \t\r\n")
	if !strings.HasPrefix(code, "```") && !strings.HasPrefix(code, "~~~") {
		return source
	}
	opening, body, ok := strings.Cut(code, "\n")
	if !ok {
		return source
	}
	fence := opening[:len(opening)-len(strings.TrimLeft(opening, opening[:1]))]
	before := source[:len(source)-len(code)]
	return before + "\n" + strings.TrimSuffix(strings.TrimRight(body, " \t\r\n"), fence)
}
