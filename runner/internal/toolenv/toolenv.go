// Package toolenv points compilers and package managers at folders that a
// sandbox can write to, and keeps what its image has downloaded within their
// reach.
//
// Downloads and build results go under a cache root, which a project's local
// sessions share. Everything else goes under the home folder.
package toolenv

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/sandboxenv"
)

// Prepare returns the environment that tools need, given the image's, and makes
// the files that it refers to. Several sandboxes may call it at once on one
// cache root.
//
// It can't fail, because a sandbox with a full disk must still start, to be
// cleared. The next call makes the files that this one could not.
func Prepare(image map[string]string) map[string]string {
	home := image["HOME"]
	return folders{home: home, cache: cacheRoot(sandboxenv.CacheDir, home), imageRoot: "/"}.prepare(image)
}

// cacheRoot returns shared if it is a writable folder, or else a folder in home.
func cacheRoot(shared, home string) string {
	if isDir(shared) && unix.Access(shared, unix.W_OK) == nil {
		return shared
	}
	return filepath.Join(home, ".cache")
}

// folders are the places that the tools' settings derive from.
type folders struct {
	home      string
	cache     string
	imageRoot string // where the image's well-known paths start
}

func (f folders) prepare(image map[string]string) map[string]string {
	s := &setup{folders: f, env: maps.Clone(image)}
	s.redirect("XDG_CACHE_HOME", s.cache)
	s.python()
	s.golang()
	s.rust()
	s.node()
	s.ruby()
	s.java()

	// The host's toolchains come without their settings, and the node decides
	// which of the host's downloads a sandbox sees.
	if !s.onHost() {
		for _, m := range s.mirrors {
			_ = m.update() // The next start tries again.
		}
	}
	return s.env
}

// A setup is an environment on its way from the image's to the tools'.
type setup struct {
	folders
	env     map[string]string
	mirrors []mirror
}

// onHost reports whether the sandbox's programs are the host's, not an image's.
func (s *setup) onHost() bool { return s.env[sandboxenv.Toolchain] == sandboxenv.HostToolchain }

// redirect points a variable at dir, and returns the value that it now has. A
// value in the workspace stays, since it is writable and holds the user's files.
func (s *setup) redirect(name, dir string) string {
	if !within(protocol.WorkspaceDir, s.env[name]) {
		s.env[name] = dir
	}
	return s.env[name]
}

// reset returns a tool to its default folder, which is writable, on the same
// terms as redirect.
func (s *setup) reset(name string) {
	if !within(protocol.WorkspaceDir, s.env[name]) {
		delete(s.env, name)
	}
}

// addToPath appends a folder of installed programs. It comes last, so that one
// session can't replace the shell or Git of the next through the shared cache.
func (s *setup) addToPath(dir string) {
	s.env["PATH"] += string(filepath.ListSeparator) + dir
}

// imageFolder returns the folder in which a tool kept its files while the image
// was built: the one that a variable names, or else its default in root's home.
func (s *setup) imageFolder(name, inHome string) string {
	return cmp.Or(s.env[name], filepath.Join(s.imageRoot, "root", inHome))
}

// within reports whether path is dir or lies below it.
func within(dir, path string) bool {
	return path == dir || strings.HasPrefix(path, dir+string(filepath.Separator))
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
