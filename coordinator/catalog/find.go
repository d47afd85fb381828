package catalog

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/berth/berth/internal/hostpath"
	"github.com/berth/berth/internal/size"
)

// The host and the sandbox each search within these bounds.
const (
	maxFile   = 256 * size.KiB
	maxTotal  = 8 * size.MiB
	maxVisits = 2000 // files and directories
)

//go:embed bundled
var bundled embed.FS

// A place is a path under one of the roots.
type place struct {
	Root int    `json:"root"`
	Rel  string `json:"rel"`            // "" for the root itself
	Path string `json:"path,omitempty"` // from the workspace, if it leads there
}

// A finding is a file's text, or the reason that a file or a directory was not read.
type finding struct {
	place
	Text    string `json:"text"`
	Problem string `json:"problem"`
}

// find returns all the files, in order of precedence.
func (l *loader) find(ctx context.Context) ([]file, error) {
	roots, err := l.roots()
	if err != nil {
		return nil, err
	}
	host := hostSearch{roots: roots, workspace: l.workspace, inWorkspace: []place{{Root: 0, Path: "."}}}
	for i, r := range roots {
		if r.dir != "" {
			host.visit(place{Root: i})
		}
	}
	inWorkspace, err := l.searchSandbox(ctx, roots, host.inWorkspace)
	if err != nil {
		return nil, err
	}
	builtIn, err := searchBundled(len(roots) - 1)
	if err != nil {
		return nil, err
	}

	files := l.given()
	seen := map[[2]string]bool{} // the workspace may be the home directory too
	for _, found := range slices.Concat(inWorkspace, host.found, builtIn) {
		identity := [2]string{found.Path, path.Base(found.Rel)}
		switch r := roots[found.Root]; {
		case found.Problem != "" && found.Rel == "" && r.source == Plugin:
			return nil, fmt.Errorf("plugin %s: %s", r.dir, found.Problem)
		case seen[identity], isReadme(found.Rel):
		case found.Problem != "":
			l.warn(path.Clean(r.join(found.Rel)), "skipped: %s", found.Problem)
		case r.take.MatchString(found.Rel):
			f := r.file(found.Rel)
			f.root, f.sandboxPath, f.text = found.Root, found.Path, found.Text
			files = append(files, f)
		}
		seen[identity] = found.Path != ""
	}
	slices.SortFunc(files, byPrecedence)
	return files, nil
}

func isReadme(rel string) bool { return fold(path.Base(rel)) == "readme.md" }

// roots starts with the project and the given files, and ends with the bundled ones.
func (l *loader) roots() ([]root, error) {
	roots := []root{newRoot(Project, "", projectLayout), givenRoot}
	if l.Home != "" {
		home, err := hostpath.Absolute(l.Home)
		if err != nil {
			return nil, fmt.Errorf("find the home directory: %w", err)
		}
		roots = append(roots, newRoot(User, home, userLayout))
	}
	for _, plugin := range l.Plugins {
		if plugin == "" {
			return nil, fmt.Errorf("plugin %q: it must name a directory", plugin)
		}
		dir, err := hostpath.Absolute(plugin)
		if err != nil {
			return nil, fmt.Errorf("plugin %s: %w", plugin, err)
		}
		roots = append(roots, newRoot(Plugin, dir, pluginLayout))
	}
	return append(roots, newRoot(Bundled, "", pluginLayout)), nil
}

func searchBundled(root int) (found []finding, err error) {
	const dir = "bundled/"
	names, err := fs.Glob(bundled, dir+"*/*.md")
	for _, name := range names {
		text, err := bundled.ReadFile(name)
		if err != nil {
			return nil, err
		}
		found = append(found, finding{place: place{Root: root, Rel: name[len(dir):]}, Text: string(text)})
	}
	return found, err
}
