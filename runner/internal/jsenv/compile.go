package jsenv

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/dop251/goja"
	"github.com/dop251/goja/parser"
	"github.com/evanw/esbuild/pkg/api"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/runner/internal/repair"
)

// ScriptName is the script's file name in stack traces.
const ScriptName = "script"

const whitespace = " \t\r\n"

// The script is the body of an async function, which opens on its first line.
const (
	prologue = "(async function () {"
	epilogue = "\n})"
)

// typeArguments matches what may be f<T>(x). That is also valid JavaScript, as two
// comparisons, but TypeScript is the likelier meaning.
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
	if strings.HasPrefix(strings.TrimLeft(source, whitespace), "#!") {
		source = strings.Replace(source, "#!", "//", 1)
	}
	program, err := parseScript(source)
	if err == nil {
		return Program{Program: program}, nil
	}
	repaired, lines, repairErr := repair.Script(source, helperNames()...)
	if errors.Is(repairErr, repair.ErrNoRepair) {
		return Program{}, err
	} else if repairErr != nil {
		return Program{}, fmt.Errorf("%w\nNote: %w", err, repairErr)
	}
	program, err = parseScript(repaired)
	if remaining, ok := errors.AsType[*SyntaxError](err); ok {
		// Quote the line as the model wrote it.
		return Program{}, newSyntaxError(source, remaining.Message, remaining.Line)
	}
	return Program{Program: program, Repaired: lines}, err
}

// helperNames returns the names that Berth gives every script.
func helperNames() []string {
	names := []string{"text"}
	for _, decl := range helper.Builtin() {
		names = append(names, decl.Name)
	}
	return names
}

// parseScript compiles source as JavaScript, or else as TypeScript.
func parseScript(source string) (*goja.Program, error) {
	// A script's own sourceMappingURL comment must not be followed.
	program, err := compileJS(prologue+source+epilogue, parser.WithDisableSourceMaps)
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
	program, err = compileJS(lowered)
	if refused, ok := errors.AsType[*goja.CompilerSyntaxError](err); ok && refused.File != nil {
		return nil, newSyntaxError(source, refused.Message, refused.File.Position(refused.Offset).Line)
	}
	return program, err
}

func compileJS(code string, opts ...parser.Option) (*goja.Program, error) {
	tree, err := goja.Parse(ScriptName, code, opts...)
	if err != nil {
		return nil, err
	}
	return goja.CompileAST(tree, false)
}

// unfence blanks a Markdown fence around the code. It runs before parsing, because
// a fenced script is valid JavaScript: three template literals in a row.
func unfence(source string) string {
	code := strings.TrimLeft(source, whitespace)
	if !strings.HasPrefix(code, "```") && !strings.HasPrefix(code, "~~~") {
		return source
	}
	opening, body, ok := strings.Cut(code, "\n")
	if !ok {
		return source
	}
	fence := opening[:len(opening)-len(strings.TrimLeft(opening, opening[:1]))]
	before := source[:len(source)-len(code)]
	return before + "\n" + strings.TrimSuffix(strings.TrimRight(body, whitespace), fence)
}

// maxExcerpt bounds the source that an error quotes.
const maxExcerpt = 200

var moduleSyntax = regexp.MustCompile(`^\s*(import|export)\b`)

// A SyntaxError is a script that no parser accepts.
type SyntaxError struct {
	Message string
	Line    int    // from 1
	Source  string // that line

	// Module reports that the line is an import or an export.
	Module bool
}

func (e *SyntaxError) Error() string {
	return fmt.Sprintf("SyntaxError: %s\n    at %s:%d: %s", e.Message, ScriptName, e.Line, e.Source)
}

// lower rewrites TypeScript, and the syntax that goja lacks, as JavaScript with
// an inline source map.
func lower(source string) (string, error) {
	result := api.Transform(prologue+source+epilogue, api.TransformOptions{
		Loader:         api.LoaderTS,
		Sourcefile:     ScriptName,
		Sourcemap:      api.SourceMapInline,
		SourcesContent: api.SourcesContentExclude,
		Target:         api.ES2022,
		Supported: map[string]bool{
			"async-generator": false,
			"for-await":       false,
			"dynamic-import":  false,
			"import-meta":     false,
		},
	})
	if len(result.Errors) > 0 {
		return "", syntaxError(source, result.Errors[0])
	}
	return string(result.Code), nil
}

func syntaxError(source string, problem api.Message) *SyntaxError {
	line := math.MaxInt
	if problem.Location != nil {
		line = problem.Location.Line
	}
	err := newSyntaxError(source, problem.Text, line)
	if err.Line < line && !strings.HasPrefix(problem.Text, "Unterminated") {
		// The parser names a token of the epilogue, which the model never wrote.
		err.Message = "the script ends unexpectedly; check that its brackets match"
	}
	return err
}

// newSyntaxError quotes the line of source that is nearest to the given one.
func newSyntaxError(source, message string, line int) *SyntaxError {
	lines := strings.Split(strings.TrimRight(source, whitespace), "\n")
	line = min(max(line, 1), len(lines))
	text := strings.TrimSpace(lines[line-1])
	return &SyntaxError{Message: message, Line: line, Source: plain.Head(text, maxExcerpt), Module: moduleSyntax.MatchString(text)}
}
