package projectcache

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"github.com/berth/berth/internal/sandboxenv"
	"github.com/berth/berth/sandbox/internal/toolchain"
)

const (
	cratesIOSource = "registry+https://github.com/rust-lang/crates.io-index"
	cratesIOConfig = `{"dl":"https://static.crates.io/crates","api":"https://crates.io"}`

	// An index file starts with the numbers of its format.
	indexHeaderSize = 5
)

// cratesIOFolders are what Cargo calls crates.io since 1.85, and before.
var cratesIOFolders = []string{"index.crates.io-1949cf8c6b5b557f", "index.crates.io-6f17d22bba15001f"}

var crateWord = regexp.MustCompile(`^\w[\w.+-]*$`)

// A crate is a package of Cargo.lock.
type crate struct{ Name, Version, Source, Checksum string }

// crates offers the crates whose checksums are in Cargo.lock, with their lines
// of the index. One from crates.io counts even if a mirror gave it to the host.
func (im *importer) crates() {
	versions := map[string][]crate{}
	for _, content := range im.lockFiles("Cargo.lock") {
		var lock struct{ Package []crate }
		_ = toml.Unmarshal(content, &lock) // Cargo reports a damaged file.
		for _, c := range lock.Package {
			if c.Checksum != "" && crateWord.MatchString(c.Name) && crateWord.MatchString(c.Version) {
				versions[c.Name] = append(versions[c.Name], c)
			}
		}
	}
	if len(versions) == 0 {
		return
	}
	home := toolchain.Join(im.Dir("CARGO_HOME", ".cargo"), "registry")
	registries, _ := os.ReadDir(toolchain.Join(home, "index"))
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		im.crateVersions(home, registries, versions[name])
	}
}

// crateVersions offers the locked versions of one crate, from any of the host's registries.
func (im *importer) crateVersions(home string, registries []os.DirEntry, versions []crate) {
	indexes := map[string][]byte{} // by the sandbox's folder for their registry
	indexFile := filepath.Join(".cache", indexPath(versions[0].Name))
	for _, c := range versions {
		for _, registry := range registries {
			index, _ := os.ReadFile(filepath.Join(home, "index", registry.Name(), indexFile))
			line := indexLine(index, c)
			if line == nil {
				continue
			}
			folders := []string{registry.Name()}
			if c.Source == cratesIOSource {
				folders = cratesIOFolders
			}
			file := c.Name + "-" + c.Version + ".crate"
			source := filepath.Join(home, "cache", registry.Name(), file)
			for _, folder := range folders {
				im.offer(cargoPath("cache", folder, file), source, hashes(source, sha256.New(), c.Checksum))
				if indexes[folder] == nil {
					// No server knows this tag, so Cargo fetches the whole file if it needs more.
					indexes[folder] = append(slices.Clone(index[:indexHeaderSize]), "etag: \"partial\"\x00"...)
				}
				if !bytes.Contains(indexes[folder], line) {
					indexes[folder] = append(indexes[folder], line...)
				}
			}
		}
	}
	for folder, index := range indexes {
		im.offerContent(cargoPath("index", folder, indexFile), index)
		im.registryConfig(folder)
	}
}

// registryConfig gives Cargo the addresses of crates.io, which it would
// otherwise ask for. It rewrites this file, so that can't be a link.
func (im *importer) registryConfig(folder string) {
	name := cargoPath("index", folder, "config.json")
	if !slices.Contains(cratesIOFolders, folder) {
		return
	}
	f, err := im.writable.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return
	}
	defer f.Close()
	_, _ = f.WriteString(cratesIOConfig) // Cargo replaces a damaged one.
	if os.Geteuid() == 0 {
		_ = f.Chown(im.owner.UID, im.owner.GID)
	}
}

func cargoPath(part, registry, file string) string {
	return filepath.Join(sandboxenv.CargoHome, "registry", part, registry, file)
}

// indexPath returns where an index keeps a crate's versions.
func indexPath(name string) string {
	name = strings.ToLower(name)
	switch len(name) {
	case 1:
		return "1/" + name
	case 2:
		return "2/" + name
	case 3:
		return "3/" + name[:1] + "/" + name
	}
	return name[:2] + "/" + name[2:4] + "/" + name
}

// indexLine returns the part of an index file that describes c, or nil if the
// checksums differ. After its header, the file has a tag and then pairs of a
// version and its JSON, each ended by a NUL.
func indexLine(index []byte, c crate) []byte {
	version := []byte(c.Version + "\x00")
	_, rest, found := bytes.Cut(index[min(len(index), indexHeaderSize):], append([]byte{0}, version...))
	description, _, _ := bytes.Cut(rest, []byte{0})
	var entry struct{ Cksum string }
	if !found || json.Unmarshal(description, &entry) != nil || entry.Cksum != c.Checksum {
		return nil
	}
	return slices.Concat(version, description, []byte{0})
}
