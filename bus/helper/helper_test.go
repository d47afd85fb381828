package helper_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/berth/berth/bus/helper"
)

func TestParseAcceptsEveryFormOfACall(t *testing.T) {
	for args, want := range map[string]helper.BashArgs{
		`["ls"]`:                             {Command: "ls"},
		`[{"command":"ls"}]`:                 {Command: "ls"},
		`["ls",null]`:                        {Command: "ls"},
		`[ "ls" , {"cwd":"a"} ]`:             {Command: "ls", Cwd: "a"},
		`[{"command":"","timeoutMs":null}]`:  {},
		`[{"command":"ls","env":{"A":"b"}}]`: {Command: "ls", Env: map[string]string{"A": "b"}},
	} {
		if got, err := helper.Bash.Parse(json.RawMessage(args)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gave %+v, %v", args, got, err)
		}
	}
}

func TestParseNamesTheMistakeAndShowsTheSignature(t *testing.T) {
	for args, want := range map[string]string{
		`[]`:                             `"path" is missing`,
		`null`:                           `"path" is missing`,
		`{}`:                             "not a JSON array",
		`[{"Path":"a"}]`:                 `unknown argument "Path"`,
		`[{"path":"a","start":1}]`:       `unknown argument "start"`,
		`[7]`:                            `"path" must be string (got number)`,
		`[["a"]]`:                        `"path" must be string (got array)`,
		`[{"path":"a","startLine":"1"}]`: `"startLine" must be a whole number`,
		`[{"path":"a","startLine":-1}]`:  `"startLine" must be a whole number, 0 or more (got number -1)`,
		`["a","utf8"]`:                   "too many arguments",
		`["a",{"path":"b"}]`:             `"path" is given twice`,
	} {
		_, err := helper.ReadFile.Parse(json.RawMessage(args))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasSuffix(err.Error(), helper.ReadFile.Signature()) {
			t.Errorf("%s gave %v, want %s and the signature", args, err, want)
		}
	}
}

func TestTypeScript(t *testing.T) {
	all := helper.TypeScript(helper.Builtin())
	for _, want := range []string{
		"*/\nfunction readFile(args: string | {path: string, startLine?: number, endLine?: number}): Promise<string | null>\n",
		"function writeFile(args: {path: string, content: string}): Promise<void>\n",
		"function ls(path?: string): Promise<string[]>\n",
		"env?: Record<string, string>}",
		"function listTodos(): Promise<{id: number, text: string, completed: boolean}[]>\n",
		"function updateTodo(args: {id: number, text?: string, completed?: boolean})",
	} {
		if !strings.Contains(all, want) {
			t.Errorf("missing %q in\n%s", want, all)
		}
	}
}
