//go:build interop

package interop

import (
	"crypto/rand"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/sandbox"
)

// An imageStandIn is an official image, remade from this host's toolchain. In
// testdata/images, NAME-build.sh installs the package "held" as a Dockerfile
// would, and NAME-use.sh uses it and the package "fetched" in a sandbox.
type imageStandIn struct {
	name    string
	env     []string // the official image's, less versions and checksums
	install func(*testing.T, *imageRootfs)
}

var imageStandIns = []imageStandIn{
	{"rust", []string{"RUSTUP_HOME=/usr/local/rustup", "CARGO_HOME=/usr/local/cargo", "PATH=/usr/local/cargo/bin:" + imagePath}, imageInstallRust},
	{"go", []string{"GOPATH=/go", "GOTOOLCHAIN=local", "PATH=/go/bin:/usr/local/go/bin:" + imagePath}, imageInstallGo},
	{"maven", []string{
		"JAVA_HOME=/opt/java/openjdk", "MAVEN_HOME=/usr/share/maven", "MAVEN_CONFIG=/root/.m2", "PATH=/opt/java/openjdk/bin:" + imagePath,
	}, imageInstallMaven},
	{"node", nil, imageInstallNode},
	{"python", []string{"LANG=C.UTF-8", "PATH=/usr/local/bin:" + imagePath}, imageInstallPython},
	{"ruby", []string{
		"LANG=C.UTF-8", "GEM_HOME=/usr/local/bundle", "BUNDLE_SILENCE_ROOT_WARNING=1", "BUNDLE_APP_CONFIG=/usr/local/bundle",
		"PATH=/usr/local/bundle/bin:" + imagePath,
	}, imageInstallRuby},
}

func TestOfficialImagesFetchDependencies(t *testing.T) {
	registry := imageStartRegistry(t)
	for _, standIn := range imageStandIns {
		t.Run(standIn.name, func(t *testing.T) {
			t.Parallel()
			packages := imagePublishPackages(t)
			name := registry + "/" + standIn.name
			standIn.build(t, name, packages)
			imagePublish(t, name)

			// From here on, only the image has the package "held".
			packages.mu.Lock()
			maps.DeleteFunc(packages.files, func(at string, file packageFile) bool {
				return strings.Contains(at, "held") && !file.isIndex && !strings.HasSuffix(at, ".gemspec.rz")
			})
			packages.mu.Unlock()

			session := testbed.Open(t, local.Options{
				Container: sandbox.Container{Image: name},
				Network:   packages.network(),
				Env:       map[string]string{"REGISTRY": packages.sandboxURL(), "SCRIPT": imageScript(t, standIn.name+"-use.sh")},
			})
			result, err := session.Execute(t.Context(), coordinator.Job{Script: `return bash('bash -euo pipefail -c "$SCRIPT" && echo "all went" well')`})
			expect.NoError(t, err)
			expect.Contains(t, result.Output, "all went well")
			for _, name := range []string{"held", "fetched"} {
				if !regexp.MustCompile(`hello from \S*` + name).MatchString(result.Output) {
					t.Errorf("no greeting from %s:\n%s", name, result.Output)
				}
			}
		})
	}
}

// build makes the image in Docker.
func (s imageStandIn) build(t *testing.T, name string, packages *packageRegistry) {
	t.Helper()
	rootfs := imageNewRootfs(t)
	rootfs.add(filepath.Join(testbed.Workspace(t, map[string]string{"passwd": "root:x:0:0::/root:/bin/bash\n"}), "passwd"), "/etc/passwd")
	s.install(t, rootfs)
	rootfs.load(name, s.env...)

	container := "berth-test-" + strings.ToLower(rand.Text())
	imageRun(t, "docker", "create", "--name", container, "--network", "host", "--add-host", packageHost+":127.0.0.1", name,
		"env", "REGISTRY="+packages.sandboxURL(), "bash", "-euc", imageScript(t, s.name+"-build.sh"))
	defer imageRun(t, "docker", "rm", "--force", container)
	imageRun(t, "docker", "start", "--attach", container)
	imageRun(t, "docker", "commit", container, name)
}

// imagePublishPackages starts a registry with "held" and "fetched" in every language.
func imagePublishPackages(t *testing.T) *packageRegistry {
	t.Helper()
	packages := startPackageRegistry(t)
	for _, name := range []string{"held", "fetched"} {
		packages.publishGoModule("example.test/" + name)
		packages.publishNpm(name, "1.0.0")
		packages.publishWheel(name)
		packages.publishCrate(name)
		packages.publishJar("test", name, "1.0.0")
	}

	// RubyGems' index is in Ruby's own binary format.
	gems := exec.CommandContext(t.Context(), "ruby", "-e", imageScript(t, "gems.rb"), "held", "fetched", "tool")
	gems.Dir, gems.Stderr = t.TempDir(), t.Output()
	expect.NoError(t, gems.Run())
	served := os.DirFS(filepath.Join(gems.Dir, "served"))
	expect.NoError(t, fs.WalkDir(served, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(served, name)
		packages.putDownload("/gems/"+name, content)
		return err
	}))
	return packages
}

func imageInstallGo(t *testing.T, r *imageRootfs) {
	t.Helper()
	root := imageRun(t, "go", "env", "GOROOT")
	for _, part := range []string{"VERSION", "go.env", "bin/go", "pkg", "src"} {
		r.add(filepath.Join(root, part), "/usr/local/go/"+part)
	}
}

func imageInstallRust(t *testing.T, r *imageRootfs) {
	t.Helper()
	root, target := imageRun(t, "rustc", "--print", "sysroot"), imageRun(t, "rustc", "--print", "host-tuple")
	libraries, err := fs.Glob(os.DirFS(root), "lib/*.so*")
	expect.NoError(t, err)
	for _, part := range append(libraries, "bin/cargo", "bin/rustc", "lib/rustlib/"+target+"/lib", "lib/rustlib/multirust-channel-manifest.toml") {
		r.add(filepath.Join(root, part), "/usr/local/rustup/toolchains/stable-"+target+"/"+part)
	}
	r.add(imageProgram(t, "rustup"), "/usr/local/cargo/bin/rustup")
}

func imageInstallMaven(t *testing.T, r *imageRootfs) {
	t.Helper()
	r.add(filepath.Dir(filepath.Dir(imageProgram(t, "javac"))), "/opt/java/openjdk")
	r.add(pinnedTool(t, "maven"), "/usr/share/maven")
	r.links["/usr/bin/mvn"] = "/usr/share/maven/bin/mvn"
}

func imageInstallNode(t *testing.T, r *imageRootfs) {
	t.Helper()
	r.add(imageRun(t, "node", "-p", "process.execPath"), "/usr/local/bin/node")
	r.add(filepath.Dir(filepath.Dir(imageProgram(t, "npm"))), "/usr/local/lib/node_modules/npm")
	r.add(filepath.Join(pinnedTool(t, "yarn1"), "lib", "node_modules", "yarn"), "/opt/yarn")
	r.add(filepath.Join(pinnedTool(t, "pnpm"), "bin", "pnpm"), "/usr/local/bin/pnpm")
	r.links["/usr/local/bin/npm"] = "../lib/node_modules/npm/bin/npm-cli.js"
	r.links["/usr/local/bin/yarn"] = "/opt/yarn/bin/yarn"
}

// imageInstallPython keeps Python at its host path, which is compiled into it.
func imageInstallPython(t *testing.T, r *imageRootfs) {
	t.Helper()
	const paths = `import os, pip, sys, sysconfig
print(os.path.realpath(sys.executable), sysconfig.get_path("stdlib"), pip.__path__[0], sep="\n")`
	parts := strings.Split(imageRun(t, "python3", "-c", paths), "\n")
	for _, part := range parts {
		r.add(part, part)
	}
	if parts[0] != "/usr/local/bin/python3" {
		r.links["/usr/local/bin/python3"] = parts[0]
	}
}

// imageInstallRuby keeps Ruby at its host path, which is compiled into it.
func imageInstallRuby(t *testing.T, r *imageRootfs) {
	t.Helper()
	const paths = `puts [RbConfig.ruby, *$LOAD_PATH, *Gem.default_path].select { File.exist?(_1) }`
	for part := range strings.SplitSeq(imageRun(t, "ruby", "-e", paths), "\n") {
		r.add(part, part)
	}
	for _, name := range []string{"ruby", "gem", "bundle"} {
		r.add(imageProgram(t, name), "/usr/bin/"+name)
	}
}
