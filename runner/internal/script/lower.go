package script

import (
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/evanw/esbuild/pkg/api"

	"github.com/berth/berth/internal/plain"
)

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
	return fmt.Sprintf("SyntaxError: %s\n    at %s:%d: %s", e.Message, Name, e.Line, e.Source)
}

// lower rewrites TypeScript, and the syntax that goja lacks, as JavaScript with
// an inline source map.
func lower(source string) (string, error) {
	result := api.Transform(prologue+source+epilogue, api.TransformOptions{
		Loader:         api.LoaderTS,
		Sourcefile:     Name,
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
	lines := strings.Split(strings.TrimRight(source, space), "\n")
	line = min(max(line, 1), len(lines))
	text := strings.TrimSpace(lines[line-1])
	return &SyntaxError{Message: message, Line: line, Source: plain.Head(text, maxExcerpt), Module: moduleSyntax.MatchString(text)}
}
