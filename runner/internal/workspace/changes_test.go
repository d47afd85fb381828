package workspace

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/treetest"
)

// during returns the changes that work makes to root.
func during(t *testing.T, root string, work func()) helper.Changes {
	t.Helper()
	state := filepath.Join(t.TempDir(), "state", "mark")
	must(t, Mark(t.Context(), root, state))
	work()
	changes, err := ChangesSince(t.Context(), root, state)
	must(t, err)
	return changes
}

func TestChangesSince(t *testing.T) {
	before := tree{
		"a": "one", "d/b": "two", "\xe9": "", "big": strings.Repeat("x", maxHashed+1), "link": treetest.LinkTo + "a", "pipe": treetest.FIFO,
		".gitignore": "out/\n*.log\n", "out/o": "", "x.log": "", "out/dep/.git/config": "",
		".git/config": "[core]\n\thooksPath = out/hooks\r\n[include] path = \"../out/more\"\n", ".git/hooks/pre-push": "h", ".git/modules/lib/m/HEAD": "", ".git/modules/lib/m/config": "",
		"tree/.git": "gitdir: ../out/real\n", "out/real/config": "",
	}
	tests := []struct{ name, script, files, git string }{
		{"nothing", "cat a; mkdir empty", "", ""},
		{"each kind", "printf eno >a; rm -r d; touch c", "a modified, c added, d/b deleted", ""},
		{"same bytes", "printf one >new; mv new a; touch d/b; ln -sf a link", "", ""},
		{"time set back", "cp -p big t; printf y 1<>big; touch -r t big; rm t", "big modified", ""},
		{"mode and target", "chmod +x a; ln -sf b link", "a modified, link modified", ""},
		{"file and directory swap", "rm -r a d; mkdir a; touch a/f d", "a deleted, a/f added, d added, d/b deleted", ""},
		{"ignored", "echo >out/o; touch out/p y.log; rm x.log", "", ""},
		{"newly ignored", "echo d >>.gitignore", ".gitignore modified", ""},
		{"changed and hidden", "echo d >>.gitignore; echo >d/b", ".gitignore modified, d/b modified", ""},
		{"no longer ignored", "touch out/p; rm .gitignore", ".gitignore deleted, out/p added", ""},
		{"a commit", "touch .git/index .git/HEAD .git/config; mkdir .git/objects", "", ""},
		{"config", "echo >>.git/config", "", ".git"},
		{"new hook", "touch .git/hooks/post-merge", "", ".git"},
		{"hook made executable", "chmod +x .git/hooks/pre-push", "", ".git"},
		{"submodule", "echo >.git/modules/lib/m/config", "", ".git"},
		{"common directory", "echo . >.git/commondir", "", ".git"},
		{"FIFO for config", "rm .git/config; mkfifo .git/config", "", ".git"},
		{"pointer", "echo 'gitdir: x' >tree/.git", "", "tree/.git"},
		{"behind a pointer", "echo >out/real/config", "", "tree/.git"},
		{"in an ignored directory", "echo >out/dep/.git/config", "", "out/dep/.git"},
		{"hook in the work tree", "mkdir out/hooks; touch out/hooks/pre-commit", "", ".git"},
		{"included config", "echo >out/more", "", ".git"},
		{"bare repository", "mkdir -p out/b/objects out/b/refs; touch out/b/HEAD", "", "out/b"},
		{"new entries", "mkdir d/.GiT; ln -s x out/.git; touch .GIT", "", ".GIT d/.GiT out/.git"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			root := treetest.New(t, before)
			got := during(t, root, func() {
				cmd := exec.CommandContext(t.Context(), "sh", "-ec", tt.script)
				cmd.Dir = root
				must(t, cmd.Run())
			})
			var files []string
			for _, c := range got.Files {
				files = append(files, c.Path+" "+c.Change)
			}
			if strings.Join(files, ", ") != tt.files || strings.Join(got.Git, " ") != tt.git || got.More != 0 {
				t.Errorf("got %+v, want files %q and git %q", got, tt.files, tt.git)
			}
		})
	}
}

func TestManyChanges(t *testing.T) {
	root, added := t.TempDir(), tree{}
	for i := range maxListed + 5 {
		added[fmt.Sprintf("%04d", i)] = ""
	}
	got := during(t, root, func() { must(t, added.Write(root)) })
	if len(got.Files) != maxListed || got.More != 5 || got.Files[0].Path != "0000" {
		t.Errorf("got %d files and %d more", len(got.Files), got.More)
	}
}

func TestUnreadableDirectoriesAreNoChangeButSuspect(t *testing.T) {
	root := treetest.New(t, tree{"opened/a": "", "shut/b": ""})
	treetest.Deny(t, filepath.Join(root, "opened"))
	var suspect string // root can list anything
	got := during(t, root, func() {
		must(t, os.Chmod(filepath.Join(root, "opened"), 0o755))
		if treetest.Deny(t, filepath.Join(root, "shut")) {
			suspect = "shut"
		}
	})
	if len(got.Files) != 0 || strings.Join(got.Git, " ") != suspect {
		t.Errorf("got %+v", got)
	}
}

func TestBadStateFile(t *testing.T) {
	root, dir := treetest.New(t, tree{"name": ""}), t.TempDir()
	must(t, Mark(t.Context(), root, filepath.Join(dir, "good")))
	good, err := os.ReadFile(filepath.Join(dir, "good"))
	must(t, err)
	must(t, tree{"empty": "", "cut": string(good[:len(good)/2]), "altered": strings.Replace(string(good), "name", "nome", 1), "pipe": treetest.FIFO}.Write(dir))
	for name, want := range map[string]string{"none": "is missing", "empty": "is damaged", "cut": "is damaged", "altered": "is damaged", "pipe": "is damaged"} {
		if _, err := ChangesSince(t.Context(), root, filepath.Join(dir, name)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func TestMarkOfAnotherDirectory(t *testing.T) {
	state := filepath.Join(t.TempDir(), "mark")
	must(t, Mark(t.Context(), t.TempDir(), state))
	if _, err := ChangesSince(t.Context(), t.TempDir(), state); err == nil || !strings.Contains(err.Error(), "another directory") {
		t.Errorf("got %v", err)
	}
}

// Only the first write through a memory mapping changes a file's times.
func TestAWriteThroughAMappingIsAChange(t *testing.T) {
	root := treetest.New(t, tree{"a": "0"})
	f, err := os.OpenFile(filepath.Join(root, "a"), os.O_RDWR, 0)
	must(t, err)
	defer f.Close()
	memory, err := syscall.Mmap(int(f.Fd()), 0, 1, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	must(t, err)
	defer func() { must(t, syscall.Munmap(memory)) }()
	memory[0] = '1'
	if got := during(t, root, func() { memory[0] = '2' }); len(got.Files) != 1 {
		t.Errorf("got %+v, want a to be modified", got)
	}
}

// FuzzGitDigest checks that any configuration, however it includes itself, gives a repeatable digest.
func FuzzGitDigest(f *testing.F) {
	f.Add("[core]\n\thooksPath = hooks\r\n[include] path = \"config\"\n", ".\n")
	f.Fuzz(func(t *testing.T, config, commonDir string) {
		if strings.Contains(config+commonDir, "/") || strings.Contains(config+commonDir, "..") {
			return // It could name files outside the test's directory, which may change.
		}
		dir := filepath.Join(t.TempDir(), ".git")
		must(t, os.Mkdir(dir, 0o755))
		must(t, os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o644))
		must(t, os.WriteFile(filepath.Join(dir, "commondir"), []byte(commonDir), 0o644))
		first := gitDigest(t.Context(), dir)
		if gitDigest(t.Context(), dir) != first {
			t.Error("the digest changes")
		}
	})
}
