package remote

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/expect"
)

// repository runs script in a new repository that tracks a and d/b. It returns
// the directory that the script ends in.
func repository(t *testing.T, hash, script string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("runs Git")
	}
	cmd := exec.CommandContext(t.Context(), "bash", "-ec", `{
		git config --global user.name a; git config --global user.email a@b; git config --global protocol.file.allow always
		git init main; cd main; mkdir d; touch a d/b; git add .; git commit -m m
		`+script+"\n} >&2; pwd -P")
	var log bytes.Buffer
	cmd.Dir, cmd.Stderr = t.TempDir(), &log
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir, "GIT_CONFIG_NOSYSTEM=1", "GIT_DEFAULT_HASH=" + hash}
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &log)
	}
	return strings.TrimSpace(string(out))
}

func TestListTracked(t *testing.T) {
	const submodule = `git clone . ../lib; git submodule add "$PWD/../lib" s; git commit -m m; `
	for _, tt := range []struct{ name, script, want, warning string }{
		{"no repository", "rm -rf .git", "", ""},
		{"no index", "rm .git/index", "", ""},
		{"a submodule", submodule, ".gitmodules a d/b s/a s/d/b", ""},
		{"a linked worktree", "git worktree add ../w; cd ../w; git rm a", "d/b", ""},
		{"its relative paths, with CRLF", `git worktree add ../w; printf '../../../../w/.git\r\n' >.git/worktrees/w/gitdir
			cd ../w; printf 'gitdir: ../main/.git/worktrees/w\r\n' >.git`, "a d/b", ""},
		{"its submodule", submodule + "git worktree add ../w; cd ../w; git submodule update --init", ".gitmodules a d/b s/a s/d/b", ""},
		{"a damaged submodule", submodule + "echo >.git/modules/s/index", ".gitmodules a d/b", "main/s: it is damaged"},
		{"a link for a submodule", submodule + "rm -rf s; ln -s ../lib s", ".gitmodules a d/b", "symbolic link"},
		{"another's worktree", "git worktree add ../w; cp -r ../w ../x; cd ../x", "", "leads out"},
		{"another repository", "mkdir ../x; cd ../x; echo gitdir: ../main/.git >.git", "", "leads out"},
		{"a link for .git", "mv .git ..; ln -s ../.git .git", "", "symbolic link"},
		{"a link after .git", "mv .git ..; ln -s .. up; echo gitdir: up/.git >.git", "", "symbolic link"},
		{"a link for the index", "mv .git/index ..; ln -s ../../index .git/index", "", "symbolic link"},
		{"a pipe", "rm .git/index; mkfifo .git/index", "", "not a regular file"},
		{"a huge index", "truncate -s 1G .git/index", "", "over the limit"},
		{"a wrong checksum", "sed -i s,d/b,d/c, .git/index", "", "damaged"},
		{"a split index", "git update-index --split-index", "", "split"},
		{"a sparse index", "git sparse-checkout init --cone --sparse-index", "", "sparse"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			paths, err := listTracked(t.Context(), repository(t, "sha1", tt.script))
			if got := strings.Join(paths, " "); got != tt.want || (err == nil) != (tt.warning == "") {
				t.Fatalf("got %q, %v; want %q, %q", got, err, tt.want, tt.warning)
			} else if err != nil { // the path in it has the test's name
				expect.Contains(t, strings.ReplaceAll(err.Error(), filepath.Dir(t.TempDir()), ""), tt.warning)
			}
		})
	}
}

func TestParseIndex(t *testing.T) {
	long := "d/" + strings.Repeat("long/", 900) + "x" // longer than an entry's flags can say
	want := []indexEntry{{path: "a"}, {path: "d/b"}, {path: long}, {path: "é\n"}}
	for hash, sumSize := range map[string]int{"sha1": sha1.Size, "sha256": sha256.Size} {
		for version, script := range map[byte]string{
			2: "", 3: "git update-index --skip-worktree a", 4: "git update-index --skip-worktree a --index-version 4",
		} {
			dir := repository(t, hash, `touch $'é\n'; git add .; git update-index --add --cacheinfo 100644,$(git rev-parse :a),`+long+"\n"+script)
			index, err := os.ReadFile(filepath.Join(dir, ".git/index"))
			expect.NoError(t, err)
			body := index[:len(index)-sumSize]
			unsummed := func(body []byte) []byte { return slices.Concat(body, make([]byte, sumSize)) }
			for _, data := range [][]byte{index, unsummed(body)} {
				if got, err := parseIndex(data); err != nil || !slices.Equal(got, want) || data[7] != version {
					t.Errorf("%s, version %d of %d: got %.20v, %v", hash, data[7], version, got, err)
				}
			}

			// Without a checksum, damage reaches the entries.
			for i := range body {
				if i > 400 && i < len(body)-400 {
					continue // all within the long path
				}
				flipped := unsummed(body)
				flipped[i] ^= 0xff
				for _, data := range [][]byte{flipped, unsummed(body[:i])} {
					if got, err := parseIndex(data); err == nil && len(got) != len(want) {
						t.Errorf("%s, version %d, damaged at %d: got %.20v", hash, version, i, got)
					}
				}
			}
		}
	}
}

func TestParseIndexBoundsCompressedPaths(t *testing.T) {
	const pathSize, entries = 1 << 20, 1000
	index := binary.BigEndian.AppendUint32([]byte("DIRC\x00\x00\x00\x04"), entries)
	suffix := strings.Repeat("x", pathSize)
	for range entries { // each keeps all of the last path
		index = append(append(index, make([]byte, 60)...), "\x0f\xff\x00"+suffix+"\x00"...)
		suffix = ""
	}
	if _, err := parseIndex(append(index, make([]byte, sha1.Size)...)); err == nil || !strings.Contains(err.Error(), "over the limit") {
		t.Errorf("got %v", err)
	}
}

// FuzzParseIndex appends the all-zero checksum of index.skipHash, so that mutations reach the entries.
func FuzzParseIndex(f *testing.F) {
	header := func(version string) string { return "DIRC\x00\x00\x00" + version + "\x00\x00\x00\x02" }
	stat := string(make([]byte, 60))
	f.Add([]byte(header("\x02")+stat+"\x00\x01a\x00"+stat+"\x00\x01b\x00TREE\x00\x00\x00\x01x"), false)
	f.Add([]byte(header("\x04")+stat+"\x00\x03\x00d/a\x00"+stat+"\x40\x03\x00\x00\x01b\x00"), false)
	stat += string(make([]byte, sha256.Size-sha1.Size))
	f.Add([]byte(header("\x04")+stat+"\x00\x01\x00a\x00"+stat+"\x00\x02\x00b\x00"), true)
	f.Fuzz(func(t *testing.T, body []byte, useSHA256 bool) {
		sum := make([]byte, sha1.Size)
		if useSHA256 {
			sum = make([]byte, sha256.Size)
		}
		entries, err := parseIndex(slices.Concat(body, sum))
		if err != nil {
			if entries != nil {
				t.Errorf("got %d entries with the error %v", len(entries), err)
			}
			return
		}
		if want := binary.BigEndian.Uint32(slices.Concat(body, sum)[8:]); len(entries) != int(want) {
			t.Errorf("got %d entries, but the header says %d", len(entries), want)
		}
		for _, entry := range entries {
			if strings.Contains(entry.path, "\x00") {
				t.Errorf("got the path %q", entry.path)
			}
		}
	})
}
