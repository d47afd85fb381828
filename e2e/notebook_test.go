package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/local"
)

const notebookSaved = `{"cells": [{"cell_type": "code", "execution_count": 1, "metadata": {"n": 1.0}, ` +
	`"outputs": [{"name": "stdout", "output_type": "stream", "text": ["old\n"]}], "source": ["print('old')"]}], ` +
	`"metadata": {}, "nbformat": 4, "nbformat_minor": 4}`

func TestNotebooksNeedNoKernel(t *testing.T) {
	box := scriptOpen(t, local.Options{})
	path := filepath.Join(box.dir, "a.ipynb")
	if err := os.WriteFile(path, []byte(notebookSaved), 0o644); err != nil {
		t.Fatal(err)
	}
	box.table(t, []scriptCase{
		{"read", `return readNotebook("a.ipynb")`, scriptHas("--- cell 0 (code", "print('old')\n--- stdout ---\nold")},
		{"edit", `return editNotebook({path: "a.ipynb", action: "edit", index: 0, source: "1 < 2"})`, scriptHas("outputs were cleared")},
		{"a wrong index", `await editNotebook({path: "a.ipynb", action: "delete", index: 1})`, scriptFails("there is no cell 1")},
		{
			"edits at once",
			`await Promise.all([..."abcdefgh"].map(source => editNotebook({path: "new/b.ipynb", action: "insert", index: 0, source})));
			return readNotebook("new/b.ipynb")`,
			scriptHas("8 cells, format 4.5"),
		},
	})
	box.wantStrays(t)

	want := strings.NewReplacer(
		`"execution_count": 1`, `"execution_count": null`,
		`{"name": "stdout", "output_type": "stream", "text": ["old\n"]}`, "",
		"print('old')", "1 < 2",
	).Replace(notebookSaved)
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("got  %s\nwant %s\nerror %v", got, want, err)
	}
}
