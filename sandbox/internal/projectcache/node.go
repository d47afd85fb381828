package projectcache

import (
	"bytes"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/berth/berth/internal/sandboxenv"
	"github.com/berth/berth/sandbox/internal/toolchain"
)

var integrity = regexp.MustCompile(`sha512-([A-Za-z0-9+/]{86}==)`)

// npmPackages offers the tarballs whose hashes are in npm's lock files. npm
// names each file in its cache after that hash.
func (im *importer) npmPackages() {
	for _, lock := range im.lockFiles("package-lock.json", "npm-shrinkwrap.json") {
		cache := im.Dir("npm_config_cache", ".npm")
		for _, match := range integrity.FindAllSubmatch(lock, -1) {
			sum, _ := base64.StdEncoding.DecodeString(string(match[1])) // The pattern admits only base64.
			digest := hex.EncodeToString(sum)
			file := filepath.Join("_cacache", "content-v2", "sha512", digest[:2], digest[2:4], digest[4:])
			im.offer(filepath.Join(sandboxenv.NpmCache, file), toolchain.Join(cache, file), nil)
		}
	}
}

// YarnCache returns the folder in which Yarn 2 and later keep packages on the
// host, and the part of the downloads that has this project's. A project's
// .pnp.cjs loads them from that path.
func (e Entry) YarnCache(host toolchain.Host) (path, downloads string) {
	return hostYarnCache(host), filepath.Join(e.Downloads(), sandboxenv.YarnFolder, "cache")
}

func hostYarnCache(host toolchain.Host) string {
	if host.Getenv("YARN_GLOBAL_FOLDER") == "" && host.Getenv("XDG_DATA_HOME") != "" {
		return host.Trusted(filepath.Join(host.Getenv("XDG_DATA_HOME"), "yarn", "berry", "cache"))
	}
	return toolchain.Join(host.Dir("YARN_GLOBAL_FOLDER", ".yarn/berry"), "cache")
}

// yarnPackages offers the archives whose checksums are in the lock file of
// Yarn 2 or later. An archive's name starts with its package's.
func (im *importer) yarnPackages() {
	for _, content := range im.lockFiles("yarn.lock") {
		var lock map[string]struct{ Resolution, Checksum string }
		if !bytes.Contains(content, []byte("__metadata:")) || yaml.Unmarshal(content, &lock) != nil {
			continue // Yarn 1 installs into node_modules.
		}
		cache := hostYarnCache(im.Host)
		archives, _ := os.ReadDir(cache)
		for _, entry := range lock {
			prefix := yarnArchivePrefix(entry.Resolution)
			digest := entry.Checksum[strings.Index(entry.Checksum, "/")+1:]
			first, _ := slices.BinarySearchFunc(archives, prefix, func(a os.DirEntry, name string) int { return strings.Compare(a.Name(), name) })
			for _, archive := range archives[first:] {
				if prefix == "" || digest == "" || !strings.HasPrefix(archive.Name(), prefix) {
					break
				}
				source := filepath.Join(cache, archive.Name())
				im.offer(filepath.Join(sandboxenv.YarnFolder, "cache", archive.Name()), source, hashes(source, sha512.New(), digest))
			}
		}
	}
}

var yarnResolution = regexp.MustCompile(`^(@?[^@]+)@(?:npm:([\w.+-]+)|(\w+))`)

// yarnArchivePrefix turns "@types/node@npm:1.0.0" into "@types-node-npm-1.0.0-",
// and any other protocol's resolution into a name such as "resolve-patch-".
func yarnArchivePrefix(resolution string) string {
	match := yarnResolution.FindStringSubmatch(resolution)
	if match == nil {
		return ""
	}
	name := strings.ReplaceAll(match[1], "/", "-")
	if match[2] != "" {
		return name + "-npm-" + match[2] + "-"
	}
	return name + "-" + match[3] + "-"
}
