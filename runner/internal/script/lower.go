package script

import (
	"fmt"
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
	lines := strings.Split(strings.TrimRight(source, " \t\r\n"), "\n")
	err := &SyntaxError{Message: problem.Text, Line: len(lines)}
	if at := problem.Location; at != nil && at.Line <= len(lines) {
		err.Line = at.Line
	} else if !strings.HasPrefix(problem.Text, "Unterminated") {
		// The parser names a token of the epilogue, which the model never wrote.
		err.Message = "the script ends unexpectedly; check that its brackets match"
	}
	line := lines[err.Line-1]
	err.Source, err.Module = plain.Head(strings.TrimSpace(line), maxExcerpt), moduleSyntax.MatchString(line)
	return err
}
