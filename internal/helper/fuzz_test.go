package helper_test

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/berth/berth/internal/helper"
)

// FuzzParse checks that the arguments which a helper accepts mean the same when
// they are written out in full.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{`["ls",{"cwd":"a"}]`, `[{"path":"a","startLine":2}]`, `["pr list -t 'a b' \"c\\\"\""]`, `[["a"]]`, `[null,1]`, `{`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, args string) {
		parseTwice(t, helper.Bash, args)
		parseTwice(t, helper.ReadFile, args)
		parseTwice(t, helper.GH, args)
		parseTwice(t, helper.UpdateTodo, args)
	})
}

func parseTwice[A, R any](t *testing.T, h helper.Helper[A, R], args string) {
	t.Helper()
	first, err := h.Parse(json.RawMessage(args))
	if err != nil {
		return
	}
	written, _ := json.Marshal([]A{first})
	second, err := h.Parse(written)
	again, _ := json.Marshal([]A{second})
	if err != nil || !reflect.DeepEqual(written, again) {
		t.Errorf("%s: %s became %s, and then %s, %v", h.Name, args, written, again, err)
	}
}
