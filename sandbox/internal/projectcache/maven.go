package projectcache

import (
	"cmp"
	"encoding/xml"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/net/html/charset"

	"github.com/berth/berth/internal/sandboxenv"
	"github.com/berth/berth/sandbox/internal/toolchain"
)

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
