package projectcache

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb/dirhash"

	"github.com/berth/berth/internal/sandboxenv"
)

// goModules offers the archives and go.mod files whose hashes are in go.sum.
// The go command unpacks an archive into the project's cache when it needs it.
func (im *importer) goModules() {
	sums := im.lockFiles("go.sum", "go.work.sum")
	if len(sums) == 0 {
		return
	}
	cache := im.GoModCache()
	for _, sum := range sums {
		for line := range strings.Lines(string(sum)) {
			if fields := strings.Fields(line); len(fields) == 3 && cache != "" {
				im.goModule(cache, fields[0], fields[1], fields[2])
			}
		}
	}
}

func (im *importer) goModule(cache, path, version, hash string) {
	version, modOnly := strings.CutSuffix(version, "/go.mod")
	escapedPath, pathErr := module.EscapePath(path)
	escapedVersion, versionErr := module.EscapeVersion(version)
	if pathErr != nil || versionErr != nil {
		return
	}
	stem := filepath.Join("cache", "download", escapedPath, "@v", escapedVersion)
	name, source := filepath.Join(sandboxenv.GoModCache, stem), filepath.Join(cache, stem)

	if !modOnly {
		// The go command wrote this file when it had hashed the archive.
		matches := func() bool {
			recorded, _ := os.ReadFile(source + ".ziphash")
			return strings.TrimSpace(string(recorded)) == hash
		}
		im.offer(name+".zip", source+".zip", matches)
		im.offer(name+".ziphash", source+".ziphash", matches)
		return
	}
	im.offer(name+".mod", source+".mod", func() bool {
		actual, _ := dirhash.Hash1([]string{"go.mod"}, func(string) (io.ReadCloser, error) { return os.Open(source + ".mod") })
		return actual == hash
	})
	// The host's .info names a commit, which a guessed go.mod must not reveal.
	if isRegular(filepath.Join(im.downloads, name+".mod")) {
		im.offerContent(name+".info", fmt.Appendf(nil, `{"Version":%q}`, version))
	}
}
