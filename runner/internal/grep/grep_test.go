package grep

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/treetest"
)

type (
	tree = treetest.Tree
	args = helper.RgArgs
)

func ignoreNote(string) {}

func onBoth(t *testing.T, test func(t *testing.T, program string)) {
	t.Helper()
	t.Run("ripgrep", func(t *testing.T) { test(t, ripgrepPath(t)) })
	t.Run("fallback", func(t *testing.T) { test(t, "") })
}

func TestSearch(t *testing.T) {
	x := strings.Repeat
	root := treetest.New(t, tree{
		"a.go": "hit\nmiss\nhit again", "src/b.ts": "hit\n", "src/gen/c.go": "hit\n", ".hidden": "hit\n",
		".gitignore": "out/\n*.log\n", "out/d.go": "hit\n", "src/e.log": "hit\n", ".git/config": "hit\n",
		"bin": "hit\x00\x00\x00", "pipe": treetest.FIFO, "src/.gitignore": treetest.FIFO, "link": treetest.LinkTo + "a.go",
		"-é x": "--flag a/b f() {\n", "two\nlines": "odd name\n", "long": x("a", 2000) + "needle" + x("b", 2000) + "\n",
		"enc/crlf": "café\r\nx\r\n", "enc/bom": "\ufeffcafé\n", "enc/latin": "caf\xe9\n", "enc/mixed": "\xff é\ncafé\n",
		"enc/le": "\xff\xfec\x00a\x00f\x00\xe9\x00\r\x00\n\x00", "enc/be": "\x00c\x00a\x00f\x00\xe9\x00\n",
	})
	outside := treetest.New(t, tree{"log": "\x00\x1b[31mFAIL\x1b[0m\r50%\n", "huge": x("a", 3*pieceSize) + "needle\nnext\n"})
	const cut = "[cut at 2 lines; to see more, raise maxLines or narrow the pattern, path or glob]\n"
	tests := []struct {
		name string
		args args
		want string
	}{
		{"all", args{Pattern: "hit"}, ".hidden:1:hit\na.go:1:hit\na.go:3:hit again\nsrc/b.ts:1:hit\nsrc/gen/c.go:1:hit\n"},
		{"none", args{Pattern: "absent"}, ""},
		{"files only", args{Pattern: "(?i)HIT", FilesOnly: true, Glob: "*.go"}, "a.go\nsrc/gen/c.go\n"},
		{"braces", args{Pattern: "hit", FilesOnly: true, Glob: "./src/**/*.{ts,go}"}, "src/b.ts\nsrc/gen/c.go\n"},
		{"negated glob", args{Pattern: "hit", FilesOnly: true, Glob: "!src"}, ".hidden\na.go\n"},
		{"directory", args{Pattern: "hit", Path: "./src/"}, "src/b.ts:1:hit\nsrc/gen/c.go:1:hit\n"},
		{"glob below a path", args{Pattern: "hit", Path: "src", Glob: "gen/*"}, "src/gen/c.go:1:hit\n"},
		{"ignored directory", args{Pattern: "hit", Path: "out"}, "out/d.go:1:hit\n"},
		{"absolute", args{Pattern: "hit", Path: root + "/src/gen"}, root + "/src/gen/c.go:1:hit\n"},
		{"outside", args{Pattern: "next", Path: outside}, outside + "/huge:2:next\n"},
		{"cut", args{Pattern: "hit", MaxLines: 2}, ".hidden:1:hit\na.go:1:hit\n" + cut},
		{"just fits", args{Pattern: "hit", Path: "a.go", MaxLines: 2}, "a.go:1:hit\na.go:3:hit again\n"},
		{"dash", args{Pattern: "--flag", Path: "-é x"}, "-é x:1:--flag a/b f() {\n"},
		{"lenient syntax", args{Pattern: `a\/b f\(\) {`}, "-é x:1:--flag a/b f() {\n"},
		{"line feed in a name", args{Pattern: "odd name"}, `"two\nlines":1:odd name` + "\n"},
		{"encodings", args{Pattern: "^café$"}, "enc/be:1:café\nenc/bom:1:café\nenc/crlf:1:café\nenc/latin:1:café\nenc/le:1:café\nenc/mixed:2:café\n"},
		{"long line", args{Pattern: "needle"}, "long:1:[line cut…] " + x("a", 100) + "needle" + x("b", 394) + " […line cut]\n"},
		{"artifact", args{Pattern: "FAIL", Path: outside + "/log"}, outside + "/log:1:␀FAIL 50%\n"},
		{"huge line", args{Pattern: "needle$", Path: outside + "/huge"}, outside + "/huge:1:[line cut…] " + x("a", 100) + "needle\n"},
		{"anchors in a huge line", args{Pattern: "aa$", Path: outside + "/huge"}, ""},
		{"bad pattern", args{Pattern: "f("}, "error: error parsing regexp: missing closing ): `f(`; put a backslash"},
		{"two lines", args{Pattern: `a\nb`}, "error: the pattern contains a line break"},
		{"no pattern", args{}, "error: the pattern is empty"},
		{"bad glob", args{Pattern: "a", Glob: "[a"}, "error: glob [a is not valid"},
		{"missing", args{Pattern: "a", Path: "no"}, "error: no: no such file"},
		{"FIFO", args{Pattern: "a", Path: "pipe"}, "error: pipe is neither"},
	}
	onBoth(t, func(t *testing.T, program string) {
		t.Helper()
		for _, tt := range tests {
			got, err := searchWith(t.Context(), program, root, tt.args, ignoreNote)
			if err != nil && strings.HasPrefix("error: "+err.Error(), tt.want) && tt.want != "" {
				continue
			}
			if err != nil || got != tt.want {
				t.Errorf("%s:\ngot  %q, %v\nwant %q", tt.name, got, err, tt.want)
			}
		}
	})
}

func TestManyFiles(t *testing.T) {
	files := tree{}
	for i := range maxBatchFiles + 10 {
		files[fmt.Sprintf("%04d", i)] = "hit\n"
	}
	root := treetest.New(t, files)
	readable := len(files)
	if treetest.Deny(t, filepath.Join(root, "0007")) {
		readable--
	}
	onBoth(t, func(t *testing.T, program string) {
		t.Helper()
		for maxLines, want := range map[uint]int{0: defaultMaxLines + 1, 5000: readable} {
			got, err := searchWith(t.Context(), program, root, args{Pattern: "hit", MaxLines: maxLines}, ignoreNote)
			if n := strings.Count(got, "\n"); err != nil || n != want {
				t.Errorf("maxLines %d: got %d lines, %v; want %d", maxLines, n, err, want)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := searchWith(ctx, program, root, args{Pattern: "hit", Path: "0001"}, ignoreNote); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want cancellation", err)
		}
	})
}

func TestNotesWithoutRipgrep(t *testing.T) {
	root := treetest.New(t, tree{"a": "word\n"})
	for pattern, wantNote := range map[string]bool{
		`word`: false, `^(a|b)+\.go$`: false, `[a-z]&&--`: false, `\\w`: false, `[[:alpha:]]`: false, `[]a]\[`: false,
		`\w+`: true, `\bword`: true, `[\d]`: true, `\<word`: true, `[a-z&&b]`: true, `[a[bc]]`: true, `[^]a[]`: true,
	} {
		var notes []string
		got, err := searchWith(t.Context(), "", root, args{Pattern: pattern}, func(note string) { notes = append(notes, note) })
		if err != nil || got != "" && got != "a:1:word\n" || slices.Equal(notes, []string{noRipgrepNote}) != wantNote {
			t.Errorf("%s: got %q, %v, and the notes %q", pattern, got, err, notes)
		}
	}
}

func TestOneEngineServesACall(t *testing.T) {
	root := treetest.New(t, tree{"a": "hit\n", "b": "hit\xe9\n"}) // Two encodings make two batches.
	for name, c := range map[string]struct{ script, pattern, want, wantErr, wantNote string }{
		"ripgrep accepts": {script: "exit 1", pattern: `\w`},
		"ripgrep refuses": {script: "echo bad syntax >&2; exit 2", pattern: "hit", want: "a:1:hit\nb:1:hité\n", wantNote: "bad syntax"},
		"both refuse":     {script: "echo bad syntax >&2; exit 2", pattern: "(", wantErr: "missing closing )"},
		"a NUL":           {script: "exit 1", pattern: "\x00|t$", want: "a:1:hit\n", wantNote: "NUL"},
		"ripgrep fails later": {
			script: `case "$*" in *windows-1252*) echo crash >&2; exit 2; esac; exit 1`, pattern: "hit", wantErr: "crash",
		},
	} {
		t.Run(name, func(t *testing.T) {
			program := filepath.Join(t.TempDir(), "rg")
			if err := os.WriteFile(program, []byte("#!/bin/sh\n"+c.script), 0o755); err != nil {
				t.Fatal(err)
			}
			var notes string
			got, err := searchWith(t.Context(), program, root, args{Pattern: c.pattern}, func(note string) { notes += note })
			if got != c.want || (err != nil) != (c.wantErr != "") || !strings.Contains(fmt.Sprint(err), c.wantErr) {
				t.Errorf("got %q, %v; want %q, %q", got, err, c.want, c.wantErr)
			}
			if (notes != "") != (c.wantNote != "") || !strings.Contains(notes, c.wantNote) {
				t.Errorf("got the notes %q, want %q", notes, c.wantNote)
			}
		})
	}
}

// FuzzSearch checks that Go's engine survives any pattern and file, and prints only valid text.
func FuzzSearch(f *testing.F) {
	f.Add(`^a[[:alpha:]\]]+$`, "ab\r\nc")
	f.Add(`(?i)\bé|[^]x]`, "\xff\xfeé\x00")
	f.Fuzz(func(t *testing.T, pattern, content string) {
		root := t.TempDir()
		if err := os.WriteFile(filepath.Join(root, "f"), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
		got, err := searchWith(t.Context(), "", root, args{Pattern: pattern, Path: "f"}, ignoreNote)
		if err == nil && !utf8.ValidString(got) {
			t.Errorf("got %q", got)
		}
	})
}

// FuzzReadRipgrep checks that no output of ripgrep can name a file that was not searched.
func FuzzReadRipgrep(f *testing.F) {
	f.Add("/a\x001:hit\n/b\x002:hit", false)
	f.Add("/b\x00/a\x00", true)
	f.Fuzz(func(t *testing.T, output string, filesOnly bool) {
		s := search{args: args{FilesOnly: filesOnly}, out: newOutput(0)}
		// Most inputs are refused, after some lines.
		_ = s.readRipgrep(t.Context(), strings.NewReader(output), []file{{abs: "/a", shown: "file"}, {abs: "/b", shown: "file"}})
		for line := range strings.Lines(s.out.String()) {
			if !strings.HasPrefix(line, "file") && !strings.HasPrefix(line, "[cut at") {
				t.Errorf("got the line %q", line)
			}
		}
	})
}
