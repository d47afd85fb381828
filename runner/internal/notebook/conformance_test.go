//go:build conformance

package notebook

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/berth/berth/internal/helper"
)

// samples returns the text of Jupyter's own test notebooks, by name.
func samples(t *testing.T) map[string]string {
	t.Helper()
	dir := os.Getenv("BERTH_CONFORMANCE_DATA")
	paths, err := filepath.Glob(filepath.Join(dir, "notebooks", "*.ipynb"))
	if dir == "" || len(paths) == 0 {
		t.Fatalf("BERTH_CONFORMANCE_DATA=%q has no notebooks/*.ipynb (error: %v)", dir, err)
	}
	texts := map[string]string{}
	for _, path := range paths {
		texts[filepath.Base(path)] = content(t, path)
	}
	return texts
}

func TestSamplesRead(t *testing.T) {
	noise := regexp.MustCompile(`\x1b|[A-Za-z0-9+/]{70}`)
	for file, text := range samples(t) {
		got, err := Read(newWorkspace(t, text), t.Context(), helper.PathArgs{Path: name})
		if err != nil || noise.MatchString(got) || strings.Count(got, "\n--- cell ") != strings.Count(text, `"cell_type"`) {
			t.Errorf("%s: got %s\nerror %v", file, got, err)
		}
	}
}

func TestSamplesEditAsInPython(t *testing.T) {
	type edit struct {
		File, Before, After string
		Args                helper.EditNotebookArgs
	}
	source := new("<a> & \"é😀\\\t\b\x00\x1f\x7f\n\r\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029end")
	texts := samples(t)
	texts["a new notebook"] = blank
	var edits []edit
	for file, text := range texts {
		count := uint(strings.Count(text, `"cell_type"`))
		calls := []helper.EditNotebookArgs{call("insert", count, source, "")}
		for i := range count {
			calls = append(calls, call("edit", i, source, ""), call("edit", i, new(""), ""), call("delete", i, nil, ""))
			for _, to := range []helper.CellType{"code", "markdown", "raw"} {
				calls = append(calls, call("edit", i, nil, to), call("insert", i, source, to))
			}
		}
		for _, args := range calls {
			after, _, err := splice(text, args)
			if old := strings.Contains(text, `"nbformat": 3`); old != (err != nil) {
				t.Fatalf("%s: %+v: got error %v", file, args, err)
			} else if !old {
				edits = append(edits, edit{file, text, after, args})
			}
		}
	}
	input, err := json.Marshal(edits)
	if err != nil {
		t.Fatal(err)
	}
	python := exec.CommandContext(t.Context(), "/usr/bin/python3", "testdata/verify.py")
	python.Stdin = bytes.NewReader(input)
	if out, err := python.CombinedOutput(); err != nil {
		t.Fatalf("verify.py, which needs python3-nbformat: %v\n%s", err, out)
	}
	t.Logf("checked %d edits", len(edits))
}
