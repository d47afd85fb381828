package projectcache

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/BurntSushi/toml"
	"go.yaml.in/yaml/v3"
	"golang.org/x/mod/module"
	"golang.org/x/mod/sumdb/dirhash"
	"golang.org/x/net/html/charset"

	"github.com/berth/berth/internal/sandboxenv"
	"github.com/berth/berth/sandbox/internal/toolchain"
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

const (
	centralID = "central"

	// originsFile says which repository each file beside it came from, in lines
	// such as "junit-4.13.jar>central=".
	originsFile = "_remote.repositories"
)

// centralHosts serve Maven Central, and nothing else.
var centralHosts = []string{"repo.maven.apache.org", "repo1.maven.org", "maven-central.storage.googleapis.com"}

// mavenSettings is what matters here of a settings.xml.
type mavenSettings struct {
	LocalRepository string            `xml:"localRepository"`
	Mirrors         []mavenRepository `xml:"mirrors>mirror"`
	Repositories    []mavenRepository `xml:"profiles>profile>repositories>repository"`
	Plugins         []mavenRepository `xml:"profiles>profile>pluginRepositories>pluginRepository"`
}

type mavenRepository struct {
	ID  string `xml:"id"`
	URL string `xml:"url"`
}

// mavenArtifacts offers all that the host has from Maven Central. A pom.xml has
// no hashes, and only Maven can tell what it leads to.
func (im *importer) mavenArtifacts() {
	if len(im.project.Files("pom.xml")) == 0 {
		return
	}
	repository, public := im.mavenSetUp()
	if repository == "" {
		return
	}

	// What the last import found is not looked at again, unless Maven has
	// touched it since. The minute covers file systems with coarse times.
	stamp, start := filepath.Join(sandboxenv.MavenRepo, ".berth-imported"), time.Now().Add(-time.Minute)
	recorded, _ := im.writable.Readlink(stamp)
	since, _ := time.Parse(time.RFC3339, recorded)
	_ = filepath.WalkDir(repository, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != originsFile {
			return im.err
		}
		var stat syscall.Stat_t
		_ = syscall.Lstat(path, &stat) // A file that has gone offers nothing either way.
		if stat.Ctim.Sec < since.Unix() {
			return nil
		}
		dir := filepath.Dir(path)
		origins, _ := os.ReadFile(path)
		for _, file := range publicFiles(string(origins), public) {
			im.offer(filepath.Join(sandboxenv.MavenRepo, strings.TrimPrefix(dir, repository), file), filepath.Join(dir, file), nil)
		}
		return im.err
	})
	if im.err == nil {
		_ = im.writable.Remove(stamp)
		_ = im.writable.Symlink(start.Format(time.RFC3339), stamp) // Reading a link can't block.
	}
}

// mavenSetUp returns the host's local repository, and which ids stand for Maven
// Central there. Settings can give the id "central" to a company's own server.
func (im *importer) mavenSetUp() (repository string, public map[string]bool) {
	public = map[string]bool{centralID: true}
	home := im.Getenv("HOME")
	for _, file := range append([]string{toolchain.Join(home, ".m2", "settings.xml")}, im.MavenSettings()...) {
		text := im.ReadFile(file)
		var settings mavenSettings
		decoder := xml.NewDecoder(strings.NewReader(text))
		decoder.CharsetReader = charset.NewReaderLabel
		if text != "" && decoder.Decode(&settings) != nil {
			return "", nil // It may define anything.
		}
		repository = cmp.Or(repository, strings.ReplaceAll(strings.TrimSpace(settings.LocalRepository), "${user.home}", home))
		for _, r := range slices.Concat(settings.Mirrors, settings.Repositories, settings.Plugins) {
			id := strings.TrimSpace(r.ID)
			address, err := url.Parse(strings.TrimSpace(r.URL))
			wasPublic, known := public[id]
			public[id] = (wasPublic || !known) && err == nil && slices.Contains(centralHosts, address.Hostname())
		}
	}
	repository, _ = filepath.EvalSymlinks(im.Trusted(cmp.Or(repository, toolchain.Join(home, ".m2", "repository"))))
	return im.Trusted(repository), public
}

// publicFiles returns the files for which an origins file names a public
// source. One that was since built on the host also has a line with no source.
func publicFiles(origins string, public map[string]bool) []string {
	var files, built []string
	for line := range strings.Lines(origins) {
		file, source, ok := strings.Cut(strings.TrimSpace(line), ">")
		switch {
		case !ok || strings.HasPrefix(file, "#") || strings.Contains(file, "/"):
		case public[strings.TrimSuffix(source, "=")]:
			files = append(files, file)
		case source == "=":
			built = append(built, file)
		}
	}
	return slices.DeleteFunc(files, func(file string) bool { return slices.Contains(built, file) })
}
