package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/testbed"
)

// cliEmptyImage returns an image with no programs, which lasts as long as the test.
func cliEmptyImage(t *testing.T) string {
	t.Helper()
	tag := "berth-test-" + strings.ToLower(rand.Text())
	var rootfs bytes.Buffer
	archive := tar.NewWriter(&rootfs)
	cliMust(t, archive.WriteHeader(&tar.Header{Name: tag, Mode: 0o644}))
	cliMust(t, archive.Close())
	cmd := exec.Command("docker", "import", "-", tag)
	cmd.Stdin = &rootfs
	cliMust(t, cmd.Run())
	t.Cleanup(func() { cliMust(t, exec.Command("docker", "rmi", tag).Run()) })
	return tag
}

func TestCLIRefusals(t *testing.T) {
	testbed.NeedsDocker(t)
	tests := []struct{ env, line, want string }{
		{"", "rnu -C . fix", `no command "rnu"`},
		{"", "sessions lsit", `no command "lsit"`},
		{"", "run fix --nope", "-nope"},
		{"", "run fix --model", "-model"},
		{"", "run", "there is no task"},
		{"", "run fix --provider nope", "--provider"},
		{"", "run fix --max-turns 0", "above zero"},
		{"", "run fix --max-turns 1.5", "whole number"},
		{"", "run fix --resume nope", "no such session"},
		{"OPENAI_BASE_URL=", "run fix", "OPENAI_API_KEY"},
		{"BERTH_MEMORY=lots", "exec s.js", "BERTH_MEMORY"},
		{"BERTH_JSON=maybe", "exec s.js", "BERTH_JSON"},
		{"DOCKER_HOST=unix://" + filepath.Join(t.TempDir(), "none"), "exec s.js", "start Docker"},
		{"", "exec", "one script"},
		{"", "exec none.js", "none.js"},
		{"", "exec binary", "not text"},
		{"", "exec s.js --text a", "NAME=FILE"},
		{"", "exec - --text a=-", "only once"},
		{"", "exec s.js --env =a", "needs a name"},
		{"", "exec s.js --env CLI_TEST_UNSET", "not set"},
		{"", "exec s.js --cpus inf", "a number"},
		{"", "exec s.js --script-timeout 30", "such as 30s"},
		{"", "exec s.js --memory 512", "--memory"},
		{"", "exec s.js -C none", "does not exist"},
		{"", "exec s.js -C s.js", "not a directory"},
		{"", "exec s.js --data-dir data", "inside the workspace"},
		{"", "exec s.js --runner none", "BERTH_RUNNER"},
		{"", "exec s.js --runtime none", "runtime"},
		{"", "exec s.js --image no::name", "invalid reference format"},
		{"", "exec s.js --image " + cliEmptyImage(t), "--shell"},
		{"", "sessions show nope", "no such session"},
		{"", "sessions rm ..", "no such session"},
	}
	for _, tt := range tests {
		t.Run(tt.want, func(t *testing.T) {
			u := cliNewUser(t, map[string]string{"s.js": "1", "binary": "\x7fELF\x00\x00\x00\x01\x02"})
			u.model()
			u.env = append(u.env, strings.Fields(tt.env)...)
			u.refused(strings.Fields(tt.line), tt.want)
			if left, _ := filepath.Glob(filepath.Join(u.data, "sessions", "*")); len(left) > 0 {
				t.Errorf("left %q behind", left)
			}
		})
	}
}

func TestCLIHelp(t *testing.T) {
	u := cliNewUser(t, nil)
	for line, want := range map[string]string{
		"": "sessions", "--help": "sessions", "help run": "BERTH_MAX_TURNS", "run -h": "BERTH_MAX_TURNS", "run fix --help": "BERTH_MAX_TURNS",
		"exec --help": "NAME=FILE", "sessions rm --help": "ID...", "image": "build",
	} {
		cliContains(t, u.run(0, strings.Fields(line)...).stdout.String(), want)
	}
}
