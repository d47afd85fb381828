// Package toolchain chooses what a sandbox sees of this machine when
// it runs the user's own programs: the system under /usr, the folders of
// toolchain managers, and the installations on PATH, each without its
// configuration.
//
// The choice depends only on the user's environment and on files outside the
// workspace, so a repository has no say in it. No program is run to make it.
package toolchain

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/berth/berth/internal/hostpath"
	"github.com/berth/berth/internal/size"
)

const maxSettings = size.MiB

// A Host is this machine as one user has set it up.
type Host struct {
	// Root is the folder that holds usr and etc. It is "/" except in tests.
	Root string

	// Getenv returns one of the user's variables.
	Getenv func(name string) string

	// Workspace is where no path may lead: the workspace, or the repository
	// that it is a part of.
	Workspace hostpath.Workspace

	// DataDir is Berth's own folder, which is never shown.
	DataDir string
}

// Dir returns the folder that a variable names, or else the one at a path below
// the home directory. It returns "" if that can't be trusted.
func (h Host) Dir(variable, belowHome string) string {
	if dir := h.Getenv(variable); dir != "" {
		return h.Trusted(dir)
	}
	return h.Trusted(Join(h.Getenv("HOME"), belowHome))
}

// Trusted returns path in its clean form, or "" if it is relative or leads into
// the workspace, where a repository could point it anywhere.
func (h Host) Trusted(path string) string {
	if !filepath.IsAbs(path) {
		return ""
	}
	path = filepath.Clean(path)
	if h.Workspace.Holds(path) {
		return ""
	}
	return path
}

// resolve returns path without its links, or "" if it is missing or can't be trusted.
func (h Host) resolve(path string) string {
	if h.Trusted(path) == "" {
		return ""
	}
	resolved, _ := filepath.EvalSymlinks(path)
	return resolved
}

// Join is [filepath.Join], except that nothing lies below the folder "".
func Join(dir string, names ...string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, filepath.Join(names...))
}

// ReadFile returns the text of one of the user's settings files, or "" if it is
// missing or can't be trusted.
func (h Host) ReadFile(path string) string {
	data, _ := hostpath.ReadFile(os.OpenFile, h.Trusted(path), maxSettings)
	return string(data)
}

// GoEnv returns a setting of the go command, from the environment or from the
// file that `go env -w` writes.
func (h Host) GoEnv(name string) string {
	file := cmp.Or(h.Getenv("GOENV"), Join(h.Dir("XDG_CONFIG_HOME", ".config"), "go", "env"))
	return cmp.Or(h.Getenv(name), setting(h.ReadFile(file), name))
}

// GoModCache returns the folder of Go's downloaded modules.
func (h Host) GoModCache() string {
	goPath, _, _ := strings.Cut(cmp.Or(h.GoEnv("GOPATH"), Join(h.Getenv("HOME"), "go")), ":")
	return h.Trusted(cmp.Or(h.GoEnv("GOMODCACHE"), Join(goPath, "pkg", "mod")))
}

// MavenSettings returns the paths of the settings that apply to all who use the
// user's Maven.
func (h Host) MavenSettings() []string {
	files := []string{filepath.Join(h.Root, "etc", "maven", "settings.xml")}
	for _, dir := range filepath.SplitList(h.Getenv("PATH")) {
		if mvn := h.resolve(filepath.Join(dir, "mvn")); mvn != "" {
			files = append(files, filepath.Join(mvn, "..", "..", "conf", "settings.xml"))
		}
	}
	return files
}

// setting returns the value on a line "name=value" of text.
func setting(text, name string) string {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, name+"="); ok {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// isPrivate reports whether dir holds too much else to be shown whole.
func (h Host) isPrivate(dir string) bool {
	folder, err := hostpath.Find(dir)
	if err != nil {
		return true
	}
	home := h.Getenv("HOME")
	return slices.ContainsFunc([]string{home, Join(home, ".local", "share"), Join(home, ".config"), Join(home, ".cache"), h.DataDir}, folder.Holds)
}

// listings remembers the names in folders, since many patterns meet in the same few.
type listings map[string][]string

// glob returns what exists below dir and matches a pattern. Unlike with
// [filepath.Glob], no character of dir is special.
func (l listings) glob(dir string, patterns ...string) []string {
	if dir == "" {
		return nil
	}
	names, listed := l[dir]
	if !listed {
		if f, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0); err == nil {
			names, _ = f.Readdirnames(0)
			f.Close()
		}
		slices.Sort(names)
		l[dir] = names
	}
	var paths []string
	for _, pattern := range patterns {
		first, rest, deeper := strings.Cut(pattern, "/")
		for _, name := range matching(names, first) {
			if deeper {
				paths = append(paths, l.glob(filepath.Join(dir, name), rest)...)
			} else {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return paths
}

// matching returns those of a folder's sorted names that match a pattern.
func matching(names []string, pattern string) []string {
	if pattern == "." {
		return []string{"."}
	}
	prefix, _, _ := strings.Cut(pattern, "*")
	first, _ := slices.BinarySearch(names, prefix)
	var matches []string
	for _, name := range names[first:] {
		if !strings.HasPrefix(name, prefix) {
			break
		}
		if ok, _ := filepath.Match(pattern, name); ok {
			matches = append(matches, name)
		}
	}
	return matches
}
