package mcptools

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/berth/berth/internal/charset"
	"github.com/berth/berth/internal/hostpath"
	"github.com/berth/berth/internal/size"
)

const (
	maxFile    = 256 * size.KiB
	maxServers = 32 // in one file
)

// variable matches ${NAME} and ${NAME:-default}.
var variable = regexp.MustCompile(`\$\{([A-Za-z_]\w*)(:-[^}]*)?\}`)

// An entry is a server as a file declares it.
type entry struct {
	Type     string            `json:"type"`
	Command  string            `json:"command"`
	Args     []string          `json:"args"`
	Env      map[string]string `json:"env"`
	URL      string            `json:"url"`
	Headers  map[string]string `json:"headers"`
	Disabled bool              `json:"disabled"`
	Sandbox  bool              `json:"sandbox"`

	name       string
	repository bool   // the file is the repository's
	dir        string // otherwise, the directory of the file
}

// load returns a file's enabled servers, sorted by name.
func (s *setup) load(ctx context.Context, path string) ([]entry, error) {
	abs, err := hostpath.Absolute(path)
	if err != nil {
		return nil, err
	}
	var text, dir string
	rest, repository := s.workspace.Enters(abs)
	if repository {
		text, err = readInSandbox(ctx, s.Executor, cmp.Or(rest, "."))
	} else {
		dir, _ = filepath.Split(abs)
		text, err = readOnHost(abs)
	}
	if err != nil {
		return nil, err
	}
	declared, err := parse(text)
	if err != nil {
		return nil, err
	}
	var entries []entry
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		if e := declared[name]; !e.Disabled {
			e.name, e.repository, e.dir = name, repository, dir
			entries = append(entries, e)
		}
	}
	if len(entries) > maxServers {
		return nil, fmt.Errorf("it has %d servers, and the limit is %d", len(entries), maxServers)
	}
	return entries, nil
}

func readOnHost(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", errors.Unwrap(err) // the caller names the file
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, 2*maxFile+4)) // enough for parse to refuse, even in UTF-16
	if err != nil {
		return "", errors.Unwrap(err)
	}
	text, _, ok := charset.Decode(data)
	if !ok {
		return "", errors.New("it is not text")
	}
	return text, nil
}

func parse(text string) (map[string]entry, error) {
	if len(text) > maxFile {
		return nil, fmt.Errorf("it is over the limit of %s", size.Format(maxFile))
	}
	text = strings.TrimPrefix(text, "\ufeff")
	line := func(offset int64) int { return 1 + strings.Count(text[:max(offset-1, 0)], "\n") }

	var file struct {
		Servers map[string]entry `json:"mcpServers"`
	}
	err := json.Unmarshal([]byte(text), &file)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: %w", line(syntax.Offset), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("line %d: %s can't take a JSON %s", line(mismatch.Offset), cmp.Or(mismatch.Field, "the file"), mismatch.Value)
	}
	if err == nil && file.Servers == nil {
		err = errors.New(`it has no "mcpServers" object`)
	}
	return file.Servers, err
}

// expand fills in the entry's variables, and returns the names of those that
// have no value. They stay as written, except that one in env takes its whole
// variable out. A repository's file gets only the defaults.
func (e *entry) expand() (unset []string) {
	expand := func(text string) string {
		return variable.ReplaceAllStringFunc(text, func(written string) string {
			name, fallback, hasFallback := strings.Cut(written[2:len(written)-1], ":-")
			value, set := "", false
			if !e.repository {
				value, set = os.LookupEnv(name)
			}
			if !set && !hasFallback {
				unset = append(unset, name)
				return written
			}
			return cmp.Or(value, fallback)
		})
	}
	e.Command, e.URL = expand(e.Command), expand(e.URL)
	for i, arg := range e.Args {
		e.Args[i] = expand(arg)
	}
	for name, value := range e.Headers {
		e.Headers[name] = expand(value)
	}
	for name, value := range e.Env {
		before := len(unset)
		e.Env[name] = expand(value)
		if len(unset) > before {
			delete(e.Env, name)
		}
	}
	slices.Sort(unset)
	return slices.Compact(unset)
}
