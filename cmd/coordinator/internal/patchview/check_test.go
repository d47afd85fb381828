package patchview

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheckTakesWhatGitWrites(t *testing.T) {
	dir := t.TempDir()
	run := func(script string) []byte {
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + filepath.Join(dir, "none")}
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v", script, err)
		}
		return out
	}
	base := run(`git init -q; seq 40 >long; mkdir 'a b'; printf x >'a b/c'
		printf -- '-- a/long\n\n' >tricky; echo 1 | tee gone mode link 'é "q"' >/dev/null; head -c 999 /dev/zero >binary
		git add -A; git write-tree`)
	for _, quote := range []string{"true", "false"} {
		patch := run(`sed -i 's/^\(3\|38\)$/&\r/' long; printf y >'a b/c'; printf '++ b/long\n\n' >tricky; rm -f gone; chmod +x mode
			ln -sf long link; echo 2 >'é "q"'; echo 1 >>binary; : >empty; printf '\0' >new
			git add -A; git -c core.quotePath=` + quote + ` diff --cached --binary --full-index --no-renames ` + string(base))
		if err := Check(patch); err != nil || strings.Count(Files(patch), "\n") != 10 {
			t.Errorf("Check = %v, with the files\n%sof\n%s", err, Files(patch), patch)
		}
	}
}

func TestCheckRefusesHiddenChanges(t *testing.T) {
	const (
		header = "diff --git a/x b/x\n"
		hunk   = "@@ -1 +1 @@\n-a\n+b\n"
		honest = header + "--- a/x\n+++ b/x\n" + hunk
		other  = "--- a/y\n+++ b/y\n" + hunk
	)
	for name, tt := range map[string]struct{ patch, want string }{
		"no header":         {other, "line 1 "},
		"after a hunk":      {honest + other, "line 7 "},
		"after binary data": {header + "GIT binary patch\nliteral 0\nHcmV?d00001\n\n" + other, "line 6 "},
		"another old name":  {header + other, "line 2 "},
		"another new name":  {header + "--- a/x\n+++ b/y\n" + hunk, "line 3 "},
		"two names":         {"diff --git a/y b/x\n", "line 1 "},
		"a name cut short":  {"diff --git a/y\tx b/y\tx\n", "line 1 "},
		"a rename":          {header + "rename from x\nrename to y\n", "line 2 "},
		"a short hunk":      {strings.TrimSuffix(honest, "+b\n"), "line 6 "},
		"an empty header":   {fileHeader, "line 1 "},
	} {
		if err := Check([]byte(tt.patch)); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%s: got %v, want an error at %q", name, err, tt.want)
		}
	}
}
