package job

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/runner/internal/shell"
)

// FuzzHints checks that any output of a command gives only a few hints, of one line each.
func FuzzHints(f *testing.F) {
	f.Add("make", "bash: line 1: cargo: command not found\nmake: cc: No such file or directory\n", true)
	f.Add("sudo apt-get -y install jq", "E: Unable to lock", false)
	f.Add("./run", "bash: ./run: cannot execute: required file not found\n", true)
	f.Add("git commit", "fatal: Unable to create '.git/index.lock': Read-only file system\n", true)
	f.Fuzz(func(t *testing.T, command, output string, failed bool) {
		env := Env{Shell: new(shell.Shell), Limits: bus.Limits{}.WithDefaults()}
		j := New(env, protocol.Job{ID: "job"})
		j.spool.path = filepath.Join(t.TempDir(), "artifact")
		j.addHints(shell.Command{Text: command}, []byte(output), failed)
		if lines := j.hints.lines; len(lines) > maxHints || strings.Contains(strings.Join(lines, ""), "\n") {
			t.Errorf("got the hints %q", lines)
		}
	})
}
