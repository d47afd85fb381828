// Package script turns what a model wrote into a program that goja can run.
// Whatever it does to get there, line numbers stay the script's own.
package script

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/dop251/goja"
	"github.com/dop251/goja/parser"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/runner/internal/repair"
)

// Name is the script's file name in stack traces.
const Name = "script"

const space = " \t\r\n"

// The script is the body of an async function, which opens on its first line.
const (
	prologue = "(async function () {"
	epilogue = "\n})"
)

// typeArguments finds what may be f<T>(x). That is valid JavaScript too, but as
// two comparisons, which nobody means.
var typeArguments = regexp.MustCompile(`\w<[\w"'{[]([^()\n]*[^=()\n])?>\(`)

// A Program is a compiled script. Its value is the script's function.
type Program struct {
	*goja.Program

	// Repaired lists the template literals that had to be escaped.
	Repaired []repair.Lines
}

// Compile returns the program of a script, which it repairs only if no parser
// accepts it as it is.
func Compile(source string) (Program, error) {
	source = unfence(strings.TrimPrefix(source, "\ufeff"))
	if strings.HasPrefix(strings.TrimLeft(source, space), "#!") {
		source = strings.Replace(source, "#!", "//", 1)
	}
	program, err := parse(source)
	if err == nil {
		return Program{Program: program}, nil
	}
	repaired, lines, repairErr := repair.Script(source, helpers()...)
	if errors.Is(repairErr, repair.ErrNoRepair) {
		return Program{}, err
	} else if repairErr != nil {
		return Program{}, fmt.Errorf("%w\nNote: %w", err, repairErr)
	}
	program, err = parse(repaired)
	if remaining, ok := errors.AsType[*SyntaxError](err); ok {
		// Quote the line as the model wrote it.
		return Program{}, newSyntaxError(source, remaining.Message, remaining.Line)
	}
	return Program{Program: program, Repaired: lines}, err
}

// helpers returns the names that Berth gives every script.
func helpers() []string {
	names := []string{"text"}
	for _, decl := range helper.Builtin() {
		names = append(names, decl.Name)
	}
	return names
}

// parse compiles source as JavaScript, or else as TypeScript.
func parse(source string) (*goja.Program, error) {
	// A script's own sourceMappingURL comment must not be followed.
	program, err := compile(prologue+source+epilogue, parser.WithDisableSourceMaps)
	if err == nil && (!strings.Contains(source, ">(") || !typeArguments.MatchString(source)) {
		return program, nil
	}
	lowered, lowerErr := lower(source)
	switch {
	case lowerErr != nil && err == nil:
		return program, nil
	case lowerErr != nil:
		return nil, lowerErr
	}
	program, err = compile(lowered)
	if refused, ok := errors.AsType[*goja.CompilerSyntaxError](err); ok && refused.File != nil {
		return nil, newSyntaxError(source, refused.Message, refused.File.Position(refused.Offset).Line)
	}
	return program, err
}

func compile(code string, opts ...parser.Option) (*goja.Program, error) {
	tree, err := goja.Parse(Name, code, opts...)
	if err != nil {
		return nil, err
	}
	return goja.CompileAST(tree, false)
}

// unfence blanks a Markdown fence around the code. It can't wait for the parser
// to object, because a fenced script is valid JavaScript: three template
// literals in a row.
func unfence(source string) string {
	code := strings.TrimLeft(source, space)
	if !strings.HasPrefix(code, "```") && !strings.HasPrefix(code, "~~~") {
		return source
	}
	opening, body, ok := strings.Cut(code, "\n")
	if !ok {
		return source
	}
	fence := opening[:len(opening)-len(strings.TrimLeft(opening, opening[:1]))]
	before := source[:len(source)-len(code)]
	return before + "\n" + strings.TrimSuffix(strings.TrimRight(body, space), fence)
}
