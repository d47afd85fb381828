package shell

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/sandboxenv"
)

type vars = map[string]string

// A fixture is a sandbox's folders, under a root for which tests write "~".
type fixture struct {
	t    *testing.T
	root string
}

// newFixture returns a sandbox whose image has some files.
func newFixture(t *testing.T, files ...string) fixture {
	t.Helper()
	f := fixture{t, t.TempDir()}
	for _, name := range files {
		f.write(name)
	}
	return f
}

func (f fixture) write(name string) {
	f.t.Helper()
	expect.NoError(f.t, createFile(filepath.Join(f.root, name), name))
}

func (f fixture) prepare(image vars) vars {
	env := vars{"PATH": "/bin"}
	for name, value := range image {
		env[name] = strings.ReplaceAll(value, "~", f.root)
	}
	env = folders{home: f.root + "/home", cache: f.root + "/cache", imageRoot: f.root}.prepare(env)
	for name, value := range env {
		env[name] = strings.ReplaceAll(value, f.root, "~")
	}
	return env
}

// checkFiles checks which links and copies the writable folders have.
func (f fixture) checkFiles(want map[string]action) {
	f.t.Helper()
	got := map[string]action{}
	expect.NoError(f.t, fs.WalkDir(os.DirFS(f.root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil, entry.IsDir(), !within("home", name) && !within("cache", name):
		case strings.HasPrefix(entry.Name(), ".berth-image-"), name == "home/.config/pnpm/rc":
		case entry.Type() == fs.ModeSymlink:
			got[name] = link
		default:
			got[name] = duplicate
		}
		return err
	}))
	if !maps.Equal(got, want) {
		f.t.Errorf("got files %v, want %v", got, want)
	}
}

func TestCacheRoot(t *testing.T) {
	f := newFixture(t, "file")
	for shared, want := range (vars{f.root: f.root, f.root + "/file": "/home/.cache", f.root + "/absent": "/home/.cache"}) {
		got := cacheRoot(shared, "/home")
		if got != want {
			t.Errorf("given %s, got %s, want %s", shared, got, want)
		}
	}
}

func TestPrepareTools(t *testing.T) {
	for _, tt := range []struct {
		name      string
		image     vars
		files     []string
		want      vars // an empty value is an unset variable
		wantFiles map[string]action
	}{
		{
			name: "an image with no tools",
			want: vars{
				"XDG_CACHE_HOME": "~/cache", "GOMODCACHE": "~/cache/go-mod", "GOCACHE": "~/cache/go-build",
				"CARGO_HOME": "~/cache/cargo", "npm_config_cache": "~/cache/npm", "YARN_GLOBAL_FOLDER": "~/cache/yarn",
				"MAVEN_OPTS": "-Dmaven.repo.local=~/cache/maven", "GRADLE_USER_HOME": "~/cache/gradle",
				"PATH":        "/bin:~/home/.local/bin:~/home/go/bin:~/cache/cargo/bin:~/cache/gem/bin",
				"RUSTUP_HOME": "", "GEM_PATH": "", "BUNDLE_APP_CONFIG": "", "JAVA_TOOL_OPTIONS": "",
			},
		},
		{
			name:      "Go",
			image:     vars{"GOPATH": "~/go", "GOBIN": "/usr/local/bin"},
			files:     []string{"go/pkg/mod/cache/download/a/@v/v1.0.0.zip", "go/pkg/mod/cache/download/a/@v/list", "go/pkg/mod/a@v1.0.0/a.go"},
			want:      vars{"GOPATH": "~/home/go", "GOBIN": ""},
			wantFiles: map[string]action{"cache/go-mod/cache/download/a/@v/v1.0.0.zip": link},
		},
		{
			name:  "Rust",
			image: vars{"CARGO_HOME": "~/cargo", "RUSTUP_HOME": "~/rustup"},
			files: []string{
				"cargo/config.toml", "cargo/bin/cargo", "cargo/registry/cache/r/a.crate", "cargo/registry/index/r/config.json",
				"cargo/registry/src/r/a/lib.rs", "rustup/settings.toml", "rustup/toolchains/stable/bin/rustc",
			},
			want: vars{"CARGO_HOME": "~/cache/cargo", "RUSTUP_HOME": "~/cache/rustup"},
			wantFiles: map[string]action{
				"cache/cargo/config.toml": link, "cache/cargo/registry/cache/r/a.crate": link, "cache/cargo/registry/index/r/config.json": duplicate,
				"cache/rustup/settings.toml": duplicate, "cache/rustup/toolchains/stable": link,
			},
		},
		{
			name:  "Node",
			image: vars{"NPM_CONFIG_CACHE": "~/npm", "YARN_GLOBAL_FOLDER": "/yarn"},
			files: []string{"npm/_cacache/content-v2/a", "npm/_cacache/index-v5/a", "npm/_logs/a", "usr/local/etc/npmrc"},
			want: vars{
				"NPM_CONFIG_CACHE": "", "npm_config_prefix": "~/home/.local", "npm_config_globalconfig": "~/usr/local/etc/npmrc", "YARN_GLOBAL_FOLDER": "/yarn",
			},
			wantFiles: map[string]action{"cache/npm/_cacache/content-v2/a": link, "cache/npm/_cacache/index-v5/a": duplicate},
		},
		{
			name:      "Ruby",
			image:     vars{"GEM_HOME": "~/bundle", "BUNDLE_APP_CONFIG": "~/bundle"},
			files:     []string{"bundle/config", "bundle/gems/a/a.rb"},
			want:      vars{"GEM_HOME": "~/cache/gem", "GEM_PATH": "~/bundle:", "BUNDLE_APP_CONFIG": "~/home/.config/bundle"},
			wantFiles: map[string]action{"home/.config/bundle/config": duplicate},
		},
		{
			name:  "Maven",
			image: vars{"MAVEN_CONFIG": "~/m2", "MAVEN_OPTS": "-Xmx1g"},
			files: []string{
				"m2/settings.xml", "m2/repository/a/1/a.jar", "m2/repository/a/1/_remote.repositories", "m2/repository/a/2-SNAPSHOT/a.jar",
				"m2/repository/own/maven-metadata-local.xml", "m2/repository/own/1/own.jar", "usr/share/maven/ref/repository/b/1/b.jar",
			},
			want: vars{"MAVEN_CONFIG": "", "MAVEN_OPTS": "-Xmx1g -Dmaven.repo.local=~/cache/maven"},
			wantFiles: map[string]action{
				"home/.m2/settings.xml": link, "cache/maven/a/1/a.jar": link, "cache/maven/b/1/b.jar": link, "cache/maven/a/2-SNAPSHOT/a.jar": duplicate,
				"cache/maven/own/maven-metadata-local.xml": duplicate, "cache/maven/own/1/own.jar": duplicate,
			},
		},
		{
			name:  "folders in the workspace",
			image: vars{"CARGO_HOME": "/workspace/.cargo", "GOBIN": "/workspace/bin", "BUNDLE_APP_CONFIG": ".bundle"},
			want:  vars{"CARGO_HOME": "/workspace/.cargo", "GOBIN": "/workspace/bin", "BUNDLE_APP_CONFIG": ".bundle"},
		},
		{
			name:  "the host's toolchains",
			image: vars{sandboxenv.Toolchain: sandboxenv.HostToolchain, "RUSTUP_HOME": "~/root/.rustup"},
			files: []string{"root/.rustup/settings.toml", "root/.cargo/config.toml", "root/.m2/settings.xml", "usr/local/etc/npmrc"},
			want:  vars{"RUSTUP_HOME": "~/root/.rustup", "CARGO_HOME": "~/cache/cargo", "npm_config_globalconfig": ""},
		},
	} {
		t.Run(tt.name, func(t *testing.T) {
			f := newFixture(t, tt.files...)
			env := f.prepare(tt.image)
			for name, want := range tt.want {
				if env[name] != want {
					t.Errorf("%s is %q, want %q", name, env[name], want)
				}
			}
			f.checkFiles(tt.wantFiles)
		})
	}
}

func TestLinksFollowAnUpdatedImage(t *testing.T) {
	f := newFixture(t, "root/.m2/repository/kept.jar", "root/.m2/repository/dropped.jar", "cache/maven/downloaded.jar")
	expect.NoError(t, os.Symlink("/unmounted/node.jar", f.root+"/cache/maven/node.jar"))
	f.prepare(nil)

	f.write("root/.m2/repository/added.jar")
	expect.NoError(t, os.Remove(f.root+"/root/.m2/repository/dropped.jar"))
	// File times are coarse, so the folder may still have the time that the marker
	// recorded.
	for old, _ := os.Readlink(f.root + "/cache/maven/.berth-image-repository"); folderVersion(f.root+"/root/.m2/repository") == old; {
		expect.NoError(t, os.Chmod(f.root+"/root/.m2/repository", 0o755))
	}
	f.prepare(nil)
	f.checkFiles(map[string]action{
		"cache/maven/kept.jar": link, "cache/maven/added.jar": link, "cache/maven/downloaded.jar": duplicate, "cache/maven/node.jar": link,
	})

	expect.NoError(t, os.RemoveAll(f.root+"/root"))
	f.prepare(nil)
	f.checkFiles(map[string]action{"cache/maven/downloaded.jar": duplicate, "cache/maven/node.jar": link})
}

func TestAnUnchangedImageIsNotWalkedAgain(t *testing.T) {
	f := newFixture(t, "root/.m2/repository/a.jar")
	f.prepare(nil)
	expect.NoError(t, os.Remove(f.root+"/cache/maven/a.jar"))
	f.prepare(nil)
	f.checkFiles(nil)
}

func TestSandboxesShareACache(t *testing.T) {
	f := newFixture(t, "root/.m2/repository/a/1/a.jar", "root/.m2/repository/a/maven-metadata-central.xml")
	var sandboxes sync.WaitGroup
	for range 8 {
		sandboxes.Go(func() { f.prepare(nil) })
	}
	sandboxes.Wait()
	f.checkFiles(map[string]action{"cache/maven/a/1/a.jar": link, "cache/maven/a/maven-metadata-central.xml": duplicate})
}

func TestWhatCommandsLeftCannotBlockAStart(t *testing.T) {
	f := newFixture(t, "root/.cargo/config.toml", "root/.m2/repository/a.jar", "cache/maven")
	for _, pipe := range []string{"/cache/cargo/.berth-image-cargo", "/cache/cargo/config.toml", "/home/.config/pnpm/rc"} {
		expect.NoError(t, os.MkdirAll(filepath.Dir(f.root+pipe), 0o755))
		expect.NoError(t, unix.Mkfifo(f.root+pipe, 0o644))
	}
	env := f.prepare(nil)
	if env["CARGO_HOME"] != "~/cache/cargo" {
		t.Errorf("got %q", env)
	}
}
