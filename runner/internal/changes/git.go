package changes

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash"
	"os"
	"path/filepath"
	"strings"
)

// gitDigest sums up all of a .git entry that can make git run code: where it
// leads, and the configuration and hooks there, with those of its submodules and
// worktrees. Commits, branches and the index don't count.
func gitDigest(ctx context.Context, path string) digest {
	g := gitHasher{sum: sha256.New(), seen: map[string]bool{}}
	g.file(path)
	g.repository(ctx, path)
	g.pointer(ctx, path, "gitdir: ")
	return digest(g.sum.Sum(nil))
}

type gitHasher struct {
	sum  hash.Hash
	seen map[string]bool // directories, as links and pointers can form cycles
}

func (g gitHasher) repository(ctx context.Context, dir string) {
	dir, ok := g.enter(ctx, dir)
	if !ok {
		return
	}
	for _, name := range []string{"config", "config.worktree", "commondir", "hooks"} {
		g.file(filepath.Join(dir, name))
	}
	hooks, _ := os.ReadDir(filepath.Join(dir, "hooks"))
	for _, hook := range hooks {
		if !strings.HasSuffix(hook.Name(), ".sample") {
			g.file(filepath.Join(dir, "hooks", hook.Name()))
		}
	}
	g.pointer(ctx, filepath.Join(dir, "commondir"), "")
	g.nested(ctx, filepath.Join(dir, "modules"))
	g.nested(ctx, filepath.Join(dir, "worktrees"))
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

// enter resolves dir, and reports whether it is there and still to be added.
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
	if !filepath.IsAbs(target) {
		target = filepath.Dir(path) + "/" + target
	}
	g.repository(ctx, target)
}

// file adds what is at path, and for a link also what that leads to.
func (g gitHasher) file(path string) {
	r, err := stat(path)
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
