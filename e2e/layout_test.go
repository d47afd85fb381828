package e2e

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/berth/berth/"

// mayImport lists what each folder may import besides itself and internal/.
// The longest matching folder decides.
var mayImport = map[string][]string{
	"bus":               nil,
	"provider":          nil,
	"search":            nil,
	"images":            nil,
	"internal":          nil,
	"runner":            {"bus", "search"},
	"sandbox":           {"bus", "images"},
	"coordinator":       {"bus", "provider"},
	"coordinator/local": {"bus", "provider", "coordinator", "sandbox"},
	"internal/control":  {"bus"},
	"internal/testbed":  {"coordinator", "coordinator/local"},
}

// unrestricted folders hold programs, which wire the rest together.
var unrestricted = []string{"cmd", "examples", "e2e"}

// adapters are the only packages of the product that may import these modules.
var adapters = map[string]string{
	"github.com/docker/docker/":       "sandbox/internal/docker",
	"github.com/docker/cli/":          "sandbox/internal/docker",
	"github.com/openai/":              "provider",
	"github.com/nats-io/nats-server/": "bus/embedded",
}

func folderOf(pkg string) string {
	for ; strings.Contains(pkg, "/"); pkg = pkg[:strings.LastIndex(pkg, "/")] {
		if _, ok := mayImport[pkg]; ok {
			break
		}
	}
	return pkg
}

func TestImportsFollowTheLayout(t *testing.T) {
	out, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		fields := strings.Fields(line)
		pkg := strings.TrimPrefix(fields[0], module)
		folder := folderOf(pkg)
		allowed, known := mayImport[folder]
		if slices.Contains(unrestricted, folder) {
			continue
		} else if !known {
			t.Errorf("%s is in no known top-level folder", pkg)
		}
		for _, imported := range fields[1:] {
			own, ok := strings.CutPrefix(imported, module)
			if target := folderOf(own); ok && target != folder && !strings.HasPrefix(target, "internal") && !slices.Contains(allowed, target) {
				t.Errorf("%s imports %s", pkg, own)
			}
			for library, adapter := range adapters {
				if strings.HasPrefix(imported, library) && pkg != adapter {
					t.Errorf("%s imports %s, which belongs to %s", pkg, imported, adapter)
				}
			}
		}
	}
}
