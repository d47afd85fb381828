package e2e

import (
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/testbed"
)

func patchJob(text string) coordinator.Job {
	return coordinator.Job{Script: "return applyPatch(text.patch)", Text: map[string]string{"patch": text}}
}

func patchEnvelope(body string) string { return "*** Begin Patch\n" + body + "*** End Patch\n" }

func TestApplyPatch(t *testing.T) {
	box := scriptOpen(t, local.Options{Dir: testbed.Workspace(t, map[string]string{".git/HEAD": "ref: refs/heads/main\n"})})
	const (
		reset     = `rm -rf w; mkdir w; printf 'a\r\nb\r\n' >w/f; chmod 755 w/f; `
		inspect   = `cd w; ls -A; test -x f && cat -v f`
		unchanged = "f\na^M\nb^M\n"
		edit      = "*** Update File: /workspace/w/f\n a\n-b\n+`${B}`\n*** Add File: w/new/n\n+n\n"
	)
	for _, c := range []struct {
		name, setup, patch string
		want               scriptWant
		after              string
	}{
		{"envelope", "", patchEnvelope(edit), scriptIs("Updated w/f\nAdded w/new/n"), "f\nnew\na^M\n`${B}`^M\n"},
		{"unified diff", "", "--- a/w/f\n+++ b/w/f\n@@ -1,9 +1,9 @@\n-a\n+A\n", scriptIs("Updated w/f"), "f\nA^M\nb^M\n"},
		{"move from another mount", "echo t >/tmp/t; chmod +x /tmp/t", patchEnvelope("*** Update File: /tmp/t\n*** Move to: w/f\n"),
			scriptIs("Moved /tmp/t to w/f (replaced the existing file)"), "f\nt\n"},
		{"context not found", "", patchEnvelope("*** Update File: w/f\n a\n-c\n"), scriptFails("w/f: hunk 1", "2: b"), unchanged},
		{"read-only .git", "", patchEnvelope(edit + "*** Add File: .git/hooks/x\n+x\n"), scriptFails("--git-write", "No file was changed"), unchanged},
		{"read-only directory", "mkdir -m 555 /tmp/locked", patchEnvelope(edit + "*** Add File: /tmp/locked/x\n+x\n"),
			scriptFails("/tmp/locked/x: permission denied"), unchanged},
		{"full disk", "cat /dev/zero >/dev/shm/fill 2>/dev/null || true", patchEnvelope(edit + "*** Add File: /dev/shm/x\n+x\n"),
			scriptFails("/dev/shm/x: no space left"), unchanged},
		{"a FIFO", "mkfifo /tmp/p", patchEnvelope(edit + "*** Update File: /tmp/p\n+x\n"), scriptFails("FIFO"), unchanged},
	} {
		t.Run(c.name, func(t *testing.T) {
			box.bash(t, reset+c.setup)
			c.want.check(t, box.run(t, patchJob(c.patch)))
			if got := box.bash(t, inspect); got != c.after {
				t.Errorf("the files are %q, want %q", got, c.after)
			}
		})
	}
}
