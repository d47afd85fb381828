package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	fence   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	link    = regexp.MustCompile(`]\(([^):\s]+)\)`) // with a colon, it leads to another site
	heading = regexp.MustCompile(`(?m)^#+ (.+)$`)
	dropped = regexp.MustCompile(`[^\pL\pN_ -]`)

	// A page that code names. Tests' own files, such as "docs/A.MD", don't match.
	mention = regexp.MustCompile(`\bdocs/[a-z-]+\.(md|png)(#[a-z-]+)?`)
	code    = []string{".go", ".js", ".yaml", ".sh"}
)

func TestLinksResolve(t *testing.T) {
	for _, problem := range brokenLinks(t, os.DirFS("../..")) {
		t.Error(problem)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	const gone = "docs/" + "gone.md" // in two parts, since this file is checked too
	got := brokenLinks(t, fstest.MapFS{
		"README.md":   {Data: []byte("[a](manual/a.md#whats-go) [b](manual/a.md#comment) [c](manual) [d](x.md) [e](https://example.com)")},
		"manual/a.md": {Data: []byte("## What's `Go`?\n[a](#whats-go) [b](../main.go)\n```\n# comment\nf[0](x)\n```\n")},
		"main.go":     {Data: []byte("// See " + gone + ".")},
	})
	want := []string{"README.md: manual/a.md#comment leads nowhere", "README.md: x.md leads nowhere", "main.go: " + gone + " leads nowhere"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// brokenLinks checks the relative links of Markdown files, and the pages that code names.
func brokenLinks(t *testing.T, tree fs.FS) (problems []string) {
	t.Helper()
	links := 0
	check := func(from, dir, target string) {
		links++
		file, anchor, _ := strings.Cut(target, "#")
		to := from
		if file != "" {
			to = path.Join(dir, file)
		}
		if _, err := fs.Stat(tree, to); err != nil || anchor != "" && !slices.Contains(anchors(prose(t, tree, to)), anchor) {
			problems = append(problems, fmt.Sprintf("%s: %s leads nowhere", from, target))
		}
	}
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			if slices.Contains([]string{".git", "dist", "testdata"}, entry.Name()) {
				return fs.SkipDir
			}
		case path.Ext(name) == ".md":
			for _, match := range link.FindAllStringSubmatch(prose(t, tree, name), -1) {
				check(name, path.Dir(name), match[1])
			}
		case slices.Contains(code, path.Ext(name)):
			for _, target := range mention.FindAllString(read(t, tree, name), -1) {
				check(name, ".", target)
			}
		}
		return nil
	})
	if err != nil || links == 0 {
		t.Fatalf("found %d links: %v", links, err)
	}
	return problems
}

// anchors returns the names that GitHub gives a page's headings.
func anchors(page string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		names = append(names, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

// prose returns a Markdown file without its code blocks.
func prose(t *testing.T, tree fs.FS, name string) string {
	t.Helper()
	return fence.ReplaceAllString(read(t, tree, name), "")
}

func read(t *testing.T, tree fs.FS, name string) string {
	t.Helper()
	data, err := fs.ReadFile(tree, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
