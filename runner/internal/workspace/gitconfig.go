package workspace

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/berth/berth/internal/ignore"
)

// gitDigest hashes every part of a .git entry that can make git run code: the
// directory that it points to, and the configuration and hooks there and in its
// submodules and worktrees. Commits, branches and the index are left out.
func gitDigest(ctx context.Context, path string) digest {
	g := gitHasher{sum: sha256.New(), seen: map[string]bool{}, worktree: filepath.Dir(path)}
	g.file(path)
	g.repository(ctx, path)
	g.pointer(ctx, path, "gitdir: ")
	return digest(g.sum.Sum(nil))
}

type gitHasher struct {
	sum  hash.Hash
	seen map[string]bool // directories, as links and pointers can form cycles

	worktree string
}

// pathSetting matches core.hooksPath and the path of an include.
var pathSetting = regexp.MustCompile(`(?im)^\s*(?:\[.*\]\s*)?(hookspath|path)\s*=\s*"?([^"#;\r\n]*[^"#;\s])`)

// repositoryOf returns the path of the repository that e shows to exist: a .git,
// or a directory that Git takes for a bare one because of what it holds.
func repositoryOf(root string, e ignore.Entry) (string, bool) {
	if e.Name() != "HEAD" {
		return e.Path, ignore.IsGit(e.Name())
	}
	dir := filepath.Dir(e.Path)
	has := func(name string) bool {
		_, err := os.Lstat(filepath.Join(root, dir, name))
		return err == nil
	}
	return dir, has("commondir") || has("objects") && has("refs")
}

func (g gitHasher) repository(ctx context.Context, dir string) {
	dir, ok := g.enter(ctx, dir)
	if !ok {
		return
	}
	g.config(ctx, filepath.Join(dir, "config"))
	g.config(ctx, filepath.Join(dir, "config.worktree"))
	g.hooks(filepath.Join(dir, "hooks"))
	g.file(filepath.Join(dir, "commondir"))
	g.pointer(ctx, filepath.Join(dir, "commondir"), "")
	g.nested(ctx, filepath.Join(dir, "modules"))
	g.nested(ctx, filepath.Join(dir, "worktrees"))
}

// config adds a configuration file, and the hooks and other files that it
// names. Those often lie in the work tree, where the sandbox can write.
func (g gitHasher) config(ctx context.Context, path string) {
	g.file(path)
	info, err := os.Stat(path)
	if _, fresh := g.enter(ctx, path); err != nil || !fresh {
		return
	}
	data, _ := readSmall(path, info.Mode())
	for _, setting := range pathSetting.FindAllStringSubmatch(string(data), -1) {
		if strings.EqualFold(setting[1], "path") {
			g.config(ctx, within(filepath.Dir(path), setting[2]))
		} else {
			g.hooks(within(g.worktree, setting[2]))
		}
	}
}

func (g gitHasher) hooks(dir string) {
	g.file(dir)
	hooks, _ := os.ReadDir(dir)
	for _, hook := range hooks {
		if !strings.HasSuffix(hook.Name(), ".sample") {
			g.file(filepath.Join(dir, hook.Name()))
		}
	}
}

// within returns path as seen from dir. It is not cleaned, as ".." may follow a link.
func within(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return dir + "/" + path
}

// nested adds the repositories below dir. A submodule's name may have slashes.
func (g gitHasher) nested(ctx context.Context, dir string) {
	dir, ok := g.enter(ctx, dir)
	if !ok {
		return
	}
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		child := filepath.Join(dir, e.Name())
		if _, err := os.Lstat(filepath.Join(child, "HEAD")); err == nil {
			g.repository(ctx, child)
		} else if e.IsDir() {
			g.nested(ctx, child)
		}
	}
}

// enter resolves dir, and reports whether it exists and has not been hashed yet.
func (g gitHasher) enter(ctx context.Context, dir string) (string, bool) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil || g.seen[dir] || ctx.Err() != nil {
		return "", false
	}
	g.seen[dir] = true
	return dir, true
}

// pointer adds the repository that the file at path names after prefix.
func (g gitHasher) pointer(ctx context.Context, path, prefix string) {
	info, err := os.Stat(path)
	if err != nil {
		return
	}
	data, _ := readSmall(path, info.Mode())
	target, ok := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), prefix)
	if !ok || target == "" {
		return
	}
	g.repository(ctx, within(filepath.Dir(path), target))
}

// file adds what is at path, and for a link also what that leads to.
func (g gitHasher) file(path string) {
	r, err := statFile(path)
	if err != nil {
		return
	}
	fmt.Fprintf(g.sum, "%q %v %q\n", path, r.Mode.Type(), r.Target)
	info, err := os.Stat(path)
	if err != nil || info.IsDir() {
		return
	}
	if sum := hashFile(path, info.Mode()); sum != "" {
		fmt.Fprintf(g.sum, "%v %x\n", info.Mode(), sum)
	} else {
		fmt.Fprintln(g.sum, info.Mode(), info.Size(), info.ModTime().UnixNano(), r.Changed)
	}
}
