package shell

import (
	"cmp"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/sandboxenv"
)

// prepareTools returns the environment that tools need, given the image's, and
// creates the files that it refers to. Several sandboxes may call it at once on
// one cache root.
//
// It ignores errors, because a sandbox with a full disk must still start so that
// files can be deleted. The next call creates the files that this one could not.
func prepareTools(image map[string]string) map[string]string {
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
	s := &toolSetup{folders: f, env: maps.Clone(image)}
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

// A toolSetup is the state of one call of prepareTools: the environment so far,
// and the mirrors to update.
type toolSetup struct {
	folders
	env     map[string]string
	mirrors []mirror
}

// onHost reports whether the sandbox's programs are the host's, not an image's.
func (s *toolSetup) onHost() bool { return s.env[sandboxenv.Toolchain] == sandboxenv.HostToolchain }

// redirect points a variable at dir, and returns the value that it now has. A
// value in the workspace stays, since it is writable and holds the user's files.
func (s *toolSetup) redirect(name, dir string) string {
	if !within(protocol.WorkspaceDir, s.env[name]) {
		s.env[name] = dir
	}
	return s.env[name]
}

// reset unsets a variable, so that its tool uses the default folder, which is
// writable. As with redirect, a value in the workspace stays.
func (s *toolSetup) reset(name string) {
	if !within(protocol.WorkspaceDir, s.env[name]) {
		delete(s.env, name)
	}
}

// addToPath appends a folder of installed programs. It comes last, so that one
// session can't replace the shell or Git of the next through the shared cache.
func (s *toolSetup) addToPath(dir string) {
	s.env["PATH"] += string(filepath.ListSeparator) + dir
}

// imageFolder returns the folder in which a tool kept its files while the image
// was built: the one that a variable names, or else its default in root's home.
func (s *toolSetup) imageFolder(name, inHome string) string {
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

// python needs little: pip installs under the home folder when the system's
// packages are read-only, and pip and uv follow XDG_CACHE_HOME.
func (s *toolSetup) python() {
	s.reset("PIP_CACHE_DIR")
	s.reset("UV_CACHE_DIR")
	s.addToPath(filepath.Join(s.home, ".local", "bin"))
}

// golang links to the image's module downloads. Listing them in GOPROXY would
// miss the modules in GOPRIVATE, and would pin @latest to the image's versions.
func (s *toolSetup) golang() {
	imagePath := filepath.SplitList(s.imageFolder("GOPATH", "go"))[0]
	imageModules := cmp.Or(s.env["GOMODCACHE"], filepath.Join(imagePath, "pkg", "mod"))

	s.redirect("GOCACHE", filepath.Join(s.cache, "go-build"))
	modules := s.redirect("GOMODCACHE", filepath.Join(s.cache, sandboxenv.GoModCache))
	gopath := s.redirect("GOPATH", filepath.Join(s.home, "go"))
	s.reset("GOBIN")
	s.addToPath(filepath.Join(filepath.SplitList(gopath)[0], "bin"))

	s.mirrors = append(s.mirrors, mirror{name: "modules", from: imageModules, to: modules, rule: goRule})
}

// goRule takes the downloads, from which the go command unpacks the rest.
func goRule(name string, isDir bool) action {
	switch {
	case isDir && (name == "cache" || within("cache/download", name)):
		return descend
	case !isDir && goDownload.MatchString(name):
		return link
	}
	return omit
}

var goDownload = regexp.MustCompile(`/@v/[^/]+\.(info|mod|zip|ziphash)$`)

// rust gives rustup a writable home too, if the image has one, so that it can
// add toolchains beside the image's.
func (s *toolSetup) rust() {
	imageCargo, imageRustup := s.imageFolder("CARGO_HOME", ".cargo"), s.imageFolder("RUSTUP_HOME", ".rustup")

	cargo := s.redirect("CARGO_HOME", filepath.Join(s.cache, sandboxenv.CargoHome))
	s.addToPath(filepath.Join(cargo, "bin"))
	s.mirrors = append(s.mirrors, mirror{name: "cargo", from: imageCargo, to: cargo, rule: cargoRule})

	if !s.onHost() && isDir(imageRustup) {
		rustup := s.redirect("RUSTUP_HOME", filepath.Join(s.cache, "rustup"))
		s.mirrors = append(s.mirrors, mirror{name: "rustup", from: imageRustup, to: rustup, rule: rustupRule})
	}
}

// cargoRule takes the settings and the downloads. Cargo rewrites its indexes
// and Git repositories in place, and unpacks sources from the rest.
func cargoRule(name string, isDir bool) action {
	switch {
	case name == "config.toml", name == "config":
		return link
	case name == "registry", name == "git":
		return descend
	case within("registry/cache", name):
		return eachFile(link, isDir)
	case within("registry/index", name), within("git/db", name):
		return eachFile(duplicate, isDir)
	}
	return omit
}

func rustupRule(name string, _ bool) action {
	switch {
	case name == "settings.toml":
		return duplicate
	case name == "toolchains":
		return descend
	case path.Dir(name) == "toolchains":
		return link
	}
	return omit
}

// node sets up npm, pnpm and Yarn. Corepack and Yarn 1 follow XDG_CACHE_HOME.
func (s *toolSetup) node() {
	// npm reads its variables in either letter case.
	for _, name := range []string{"npm_config_cache", "npm_config_prefix", "npm_config_globalconfig"} {
		upper := strings.ToUpper(name)
		if s.env[upper] != "" {
			s.env[name] = s.env[upper]
			delete(s.env, upper)
		}
	}
	imageCache := s.imageFolder("npm_config_cache", ".npm")
	cache := s.redirect("npm_config_cache", filepath.Join(s.cache, sandboxenv.NpmCache))
	s.mirrors = append(s.mirrors, mirror{name: "npm", from: imageCache, to: cache, rule: npmRule})
	s.moveNpmPrefix()

	s.env["YARN_GLOBAL_FOLDER"] = cmp.Or(s.env["YARN_GLOBAL_FOLDER"], filepath.Join(s.cache, "yarn"))

	// By default pnpm puts its store on the workspace's mount, which means in
	// the workspace. Version 11 reads the variable. Earlier ones read only npm's
	// variables, where npm warns of settings it doesn't know, or this file.
	store := s.redirect("pnpm_config_store_dir", filepath.Join(s.cache, "pnpm-store"))
	config := cmp.Or(s.env["XDG_CONFIG_HOME"], filepath.Join(s.home, ".config"))
	_ = createFile(filepath.Join(config, "pnpm", "rc"), "store-dir="+store+"\n") // The next start tries again.
}

// moveNpmPrefix makes `npm install --global` install under the home folder.
func (s *toolSetup) moveNpmPrefix() {
	if s.env["NVM_DIR"] != "" { // nvm refuses to run while a prefix is set
		return
	}
	// npm looks for its global settings under the prefix.
	imagePrefix := cmp.Or(s.env["npm_config_prefix"], filepath.Join(s.imageRoot, "usr", "local"))
	settings := filepath.Join(imagePrefix, "etc", "npmrc")
	_, err := os.Stat(settings)
	if err == nil && !s.onHost() {
		s.env["npm_config_globalconfig"] = cmp.Or(s.env["npm_config_globalconfig"], settings)
	}
	s.redirect("npm_config_prefix", filepath.Join(s.home, ".local"))
}

// npmRule takes the downloads, and the index to which npm appends.
func npmRule(name string, isDir bool) action {
	switch {
	case name == "_cacache":
		return descend
	case within("_cacache/content-v2", name):
		return eachFile(link, isDir)
	case within("_cacache/index-v5", name):
		return eachFile(duplicate, isDir)
	}
	return omit
}

// ruby needs no links to the image's gems, since RubyGems searches a path.
func (s *toolSetup) ruby() {
	imageGems := s.env["GEM_HOME"]
	gems := s.redirect("GEM_HOME", filepath.Join(s.cache, "gem"))
	s.addToPath(filepath.Join(gems, "bin"))
	if imageGems != "" {
		// A separator at the end stands for Ruby's own folders.
		s.env["GEM_PATH"] = imageGems + string(filepath.ListSeparator) + s.env["GEM_PATH"]
	}

	imageConfig := s.env["BUNDLE_APP_CONFIG"]
	if filepath.IsAbs(imageConfig) {
		config := s.redirect("BUNDLE_APP_CONFIG", filepath.Join(s.home, ".config", "bundle"))
		s.mirrors = append(s.mirrors, mirror{name: "bundler", from: imageConfig, to: config, rule: only(duplicate, "config")})
	}
}

// java sets up Gradle and Maven.
func (s *toolSetup) java() {
	s.redirect("GRADLE_USER_HOME", filepath.Join(s.cache, "gradle"))

	// The official image names Maven's folder in MAVEN_CONFIG for its entry
	// point, which unsets it because the Maven wrapper takes it for arguments.
	imageConfig := filepath.Join(s.imageRoot, "root", ".m2")
	if filepath.IsAbs(s.env["MAVEN_CONFIG"]) {
		imageConfig = s.env["MAVEN_CONFIG"]
		delete(s.env, "MAVEN_CONFIG")
	}
	// The same entry point copies this folder into Maven's.
	imageDefaults := filepath.Join(s.imageRoot, "usr", "share", "maven", "ref")

	imageRepo := filepath.Join(imageConfig, "repository")
	for option := range strings.FieldsSeq(s.env["MAVEN_OPTS"]) {
		dir, found := strings.CutPrefix(option, mavenRepoOption)
		if found {
			imageRepo = dir
		}
	}
	repo, config := filepath.Join(s.cache, sandboxenv.MavenRepo), filepath.Join(s.home, ".m2")
	s.env["MAVEN_OPTS"] = strings.TrimSpace(s.env["MAVEN_OPTS"] + " " + mavenRepoOption + repo)

	settings := only(link, "settings.xml", "settings-security.xml", "toolchains.xml")
	defaultRepo := filepath.Join(imageDefaults, "repository")
	s.mirrors = append(s.mirrors,
		mirror{name: "settings", from: imageConfig, to: config, rule: settings},
		mirror{name: "default-settings", from: imageDefaults, to: config, rule: settings},
		mirror{name: "repository", from: imageRepo, to: repo, rule: mavenRule(imageRepo)},
		mirror{name: "default-repository", from: defaultRepo, to: repo, rule: mavenRule(defaultRepo)},
	)
}

const mavenRepoOption = "-Dmaven.repo.local="

// mavenRule returns the rule for a local repository. It leaves out the records
// of where files came from, so that they serve whichever repositories a build
// names. Maven writes over metadata, snapshots and what it installed itself.
func mavenRule(repo string) rule {
	return func(name string, isDir bool) action {
		version, file := path.Dir(name), path.Base(name)
		switch {
		case isDir:
			return descend
		case file == "_remote.repositories", file == "resolver-status.properties", path.Ext(file) == ".lastUpdated":
			return omit
		case strings.HasPrefix(file, "maven-metadata"), strings.HasSuffix(version, "-SNAPSHOT"):
			return duplicate
		}
		_, err := os.Stat(filepath.Join(repo, path.Dir(version), "maven-metadata-local.xml"))
		if err == nil {
			return duplicate
		}
		return link
	}
}
