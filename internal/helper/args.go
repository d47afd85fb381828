package helper

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/berth/berth/internal/vector"
)

// None stands for the arguments of a helper that takes none, and for the
// result of one that returns nothing.
type None = struct{}

// PathArgs are the arguments of a helper that takes only a path.
type PathArgs struct {
	Path string `json:"path"`
}

// ReadFileArgs are the arguments of readFile. Lines count from 1, both ends
// are included, and 0 leaves an end open.
type ReadFileArgs struct {
	Path      string `json:"path"`
	StartLine uint   `json:"startLine,omitempty"`
	EndLine   uint   `json:"endLine,omitempty"`
}

// WriteFileArgs are the arguments of writeFile.
type WriteFileArgs struct {
	Path    string `json:"path"`
	Content string `json:"content"`
}

// RenameFileArgs are the arguments of renameFile.
type RenameFileArgs struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// LsArgs are the arguments of ls.
type LsArgs struct {
	Path string `json:"path,omitempty"`
}

// GlobArgs are the arguments of glob.
type GlobArgs struct {
	Pattern string `json:"pattern"`
}

// RgArgs are the arguments of rg.
type RgArgs struct {
	Pattern   string `json:"pattern"`
	Path      string `json:"path,omitempty"`
	Glob      string `json:"glob,omitempty"`
	FilesOnly bool   `json:"filesOnly,omitempty"`
	MaxLines  uint   `json:"maxLines,omitempty"`
}

// BashArgs are the arguments of bash.
type BashArgs struct {
	Command   string            `json:"command"`
	TimeoutMS float64           `json:"timeoutMs,omitempty"`
	Cwd       string            `json:"cwd,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
}

// ApplyPatchArgs are the arguments of applyPatch.
type ApplyPatchArgs struct {
	Patch   string `json:"patch"`
	Preview bool   `json:"preview,omitempty"`
}

// A Preview is a patch that waits for a decision.
type Preview struct {
	Label string `json:"label"`

	// Data holds the patch, and what its files were at the preview. Only the
	// runner reads it.
	Data string `json:"data"`
}

// ResolveArgs are the arguments of resolve.
type ResolveArgs struct {
	Action Resolution `json:"action"`
	Reason string     `json:"reason,omitempty"`
}

// A Resolution is what to do with a pending action.
type Resolution string

// The resolutions.
const (
	Apply   Resolution = "apply"
	Discard Resolution = "discard"
)

// EditNotebookArgs are the arguments of editNotebook. Cells count from 0.
type EditNotebookArgs struct {
	Path     string     `json:"path"`
	Action   CellAction `json:"action"`
	Index    uint       `json:"index"`
	Source   *string    `json:"source,omitempty"`
	CellType CellType   `json:"cellType,omitempty"`
}

// A CellAction is what editNotebook does.
type CellAction string

// The actions of editNotebook.
const (
	EditCell   CellAction = "edit"
	InsertCell CellAction = "insert"
	DeleteCell CellAction = "delete"
)

// A CellType is a kind of notebook cell.
type CellType string

// The kinds of cell.
const (
	CodeCell     CellType = "code"
	MarkdownCell CellType = "markdown"
	RawCell      CellType = "raw"
)

// PythonArgs are the arguments of python.
type PythonArgs struct {
	Code      string  `json:"code,omitempty"`
	TimeoutMS float64 `json:"timeoutMs,omitempty"`
	Reset     bool    `json:"reset,omitempty"`
}

// FetchArgs are a call of fetch, as plain data.
type FetchArgs struct {
	URL        string            `json:"url"`
	Method     string            `json:"method,omitempty"`
	Headers    map[string]string `json:"headers,omitempty"`
	Body       string            `json:"body,omitempty"`
	BinaryBody []byte            `json:"binaryBody,omitempty"` // in place of Body
	Redirect   Redirect          `json:"redirect,omitempty"`
}

// A Redirect is what fetch does when a server sends it elsewhere.
type Redirect string

// The ways to treat a redirect. The default is to follow it.
const (
	FollowRedirect Redirect = "follow"
	ManualRedirect Redirect = "manual"
	RefuseRedirect Redirect = "error"
)

// URLArgs are the arguments of a helper that takes only a URL.
type URLArgs struct {
	URL string `json:"url"`
}

// GHArgs are the arguments of gh.
type GHArgs struct {
	Args Words `json:"args"`
}

// MCPArgs are a request to an MCP server that runs in the sandbox, which is
// started if it isn't running.
type MCPArgs struct {
	Server  string            `json:"server"`
	Command []string          `json:"command"`
	Env     map[string]string `json:"env,omitempty"`

	// Tool is the tool to call, with Arguments as a JSON object. Without one,
	// the request is for the list of tools.
	Tool      string `json:"tool,omitempty"`
	Arguments string `json:"arguments,omitempty"`

	TimeoutMS float64 `json:"timeoutMs,omitempty"`
}

// DelegateArgs are the arguments of delegate.
type DelegateArgs struct {
	Task  string `json:"task"`
	Agent string `json:"agent,omitempty"`
}

// ApproveArgs are a call that needs approval.
type ApproveArgs struct {
	Helper string          `json:"helper"`
	Args   json.RawMessage `json:"args"`
}

// SleepArgs are the arguments of sleep.
type SleepArgs struct {
	MS float64 `json:"ms"`
}

// AddTodoArgs are the arguments of addTodo.
type AddTodoArgs struct {
	Text string `json:"text"`
}

// UpdateTodoArgs are the arguments of updateTodo.
type UpdateTodoArgs struct {
	ID        int     `json:"id"`
	Text      *string `json:"text,omitempty"`
	Completed *bool   `json:"completed,omitempty"`
}

// A Todo is what the todo helpers return.
type Todo struct {
	ID        int    `json:"id"`
	Text      string `json:"text"`
	Completed bool   `json:"completed"`
}

// TaskCompleteArgs are the arguments of taskComplete.
type TaskCompleteArgs struct {
	Summary string `json:"summary"`
}

// Changes is what happened to the workspace since it was marked.
type Changes struct {
	Files []Change `json:"files"`          // sorted by path
	More  int      `json:"more,omitempty"` // changes left out of Files

	// Git lists .git entries that are new, or whose configuration or hooks changed.
	Git []string `json:"git,omitempty"`
}

// A Change is one file that differs from the mark.
type Change struct {
	Path   string `json:"path"`
	Change string `json:"change"` // "added", "modified" or "deleted"
}

// SearchArgs are the arguments of search.
type SearchArgs struct {
	Query string `json:"query"`
	Limit uint   `json:"limit,omitempty"`
}

// EmbedArgs are the texts to embed. With none, the call only names the model,
// and costs nothing.
type EmbedArgs struct {
	Texts []string `json:"texts,omitempty"`
}

// Embeddings are one vector for each text, in order, all of one dimension.
type Embeddings struct {
	// Model differs between models whose vectors can't be compared.
	Model   string   `json:"model"`
	Vectors []Vector `json:"vectors,omitempty"`
}

// A Vector is base64 in JSON, of little-endian float32s.
type Vector []float32

// MarshalText implements [encoding.TextMarshaler].
func (v Vector) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, vector.Append(nil, v)), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (v *Vector) UnmarshalText(text []byte) error {
	data, err := base64.StdEncoding.AppendDecode(nil, text)
	if err == nil {
		*v, err = vector.Parse(data)
	}
	return err
}

// Words are a program's arguments. In JSON they are a list, or one string that
// is split by a shell's rules for blanks, quotes and backslashes. Nothing else
// in it is special: $, *, |, ; and # are text.
type Words []string

// UnmarshalJSON takes either form. In a list, a number stands for its digits.
func (w *Words) UnmarshalJSON(data []byte) (err error) {
	var line string
	if json.Unmarshal(data, &line) == nil {
		*w, err = split(line)
		return err
	}
	errType := errors.New("the arguments must be a string or a list of strings")
	var list []json.RawMessage
	if json.Unmarshal(data, &list) != nil {
		return errType
	}
	*w = make(Words, len(list))
	for i, item := range list {
		if json.Unmarshal(item, new(json.Number)) == nil && item[0] != '"' && !isNull(item) {
			(*w)[i] = string(item)
		} else if isNull(item) || json.Unmarshal(item, &(*w)[i]) != nil {
			return errType
		}
	}
	return nil
}

func split(line string) (Words, error) {
	var (
		words   Words
		word    strings.Builder
		started bool
		quote   byte
	)
	for i := 0; i < len(line); i++ {
		c := line[i]
		escapes := c == '\\' && i+1 < len(line) &&
			(quote == 0 || quote == '"' && strings.IndexByte("\"\\$`\n", line[i+1]) >= 0)
		switch {
		case escapes:
			i++
			if line[i] != '\n' {
				word.WriteByte(line[i])
				started = true
			}
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote, started = c, true
		case quote != 0 || strings.IndexByte(" \t\r\n", c) < 0:
			word.WriteByte(c)
			started = true
		case started:
			words, started = append(words, word.String()), false
			word.Reset()
		}
	}
	if quote != 0 {
		return nil, fmt.Errorf("a %c is never closed; pass a list to need no quotes", quote)
	}
	if started {
		words = append(words, word.String())
	}
	return words, nil
}
