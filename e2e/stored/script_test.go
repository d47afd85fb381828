package stored

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/fakemodel"
)

const modelName = "stand-in"

func script(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "scripts", name+".js"))
	must(t, err)
	return string(text)
}

func complete(summary string) fakemodel.Turn {
	return fakemodel.Script(fmt.Sprintf("await taskComplete(%q)", summary))
}

// output returns that of a script that must have succeeded.
func output(t *testing.T, result *coordinator.ScriptResult) json.RawMessage {
	t.Helper()
	if result.Status != coordinator.StatusOK {
		t.Fatalf("the script ended as %s: %s", result.Status, result.Output)
	}
	return []byte(result.Output)
}
