package toolchain_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/hostpath"
	"github.com/berth/berth/internal/proptest"
	"github.com/berth/berth/sandbox/internal/toolchain"
)

// machineFiles are those of a developer's machine. "->" starts a link, and each
// file that holds "secret" has to stay out of the sandbox.
var machineFiles = map[string]string{
	"bin": "->usr/bin", "usr/bin/bash": "", "usr/bin/npm": "->../lib/node_modules/npm/bin/npm-cli.js",
	"usr/lib/node_modules/npm/bin/npm-cli.js": "", "usr/lib/node_modules/npm/npmrc": "secret",
	"usr/etc/npmrc": "secret", "usr/local/etc/pip.conf": "secret", "usr/pip.conf": "secret", "usr/local/src/client/main.c": "secret",
	"usr/local/go/bin/go": "", "usr/local/go/pkg/tool/compile": "", "usr/local/go/go.env": "GOPROXY=https://secret@proxy\nGOTOOLCHAIN=auto\n",
	"etc/ld.so.cache": "", "etc/ssl/certs/roots.pem": "", "etc/ssl/private/key": "secret", "etc/shadow": "secret", "etc/pip.conf": "secret",
	"etc/maven/m2.conf": "", "etc/maven/settings.xml": "secret", "etc/java-17/security/java.security": "", "etc/java-17/net.properties": "secret",

	"home/u/.ssh/id": "secret", "home/u/.npmrc": "secret", "home/u/.m2/settings.xml": "secret", "home/u/bin/deploy": "secret",
	"home/u/.cargo/credentials.toml": "secret", "home/u/.cargo/registry/cache/private.crate": "secret",
	"home/u/.cargo/bin/rustup": "", "home/u/.cargo/bin/cargo": "->rustup", "home/u/.rustup/toolchains/stable/bin/cargo": "",
	"home/u/.pyenv/.git/config": "secret", "home/u/.pyenv/shims/python3": "", "home/u/.pyenv/versions/3.12/bin/python3": "",
	"home/u/.pyenv/versions/3.12/pip.conf": "secret", "home/u/.pyenv/versions/3.12/envs/other/lib/private.py": "secret",
	"home/u/.nvm": "->../../data/nvm", "data/nvm/versions/node/v22/bin/node": "", "data/nvm/versions/node/v22/etc/npmrc": "secret",
	"home/u/.sdkman/candidates/maven/current": "->3.9", "home/u/.sdkman/candidates/maven/3.9/bin/mvn": "",
	"home/u/.sdkman/candidates/maven/3.9/conf/settings.xml": "secret", "home/u/.sdkman/candidates/maven/3.9/conf/logging/log.properties": "",
	"home/u/.local/bin/uv": "", "home/u/.local/bin/backup": "secret", "home/u/.local/share/keyrings/login": "secret",
	"home/u/.local/bin/yarn": "->../lib/node_modules/yarn/bin/yarn.js", "home/u/.local/lib/node_modules/yarn/bin/yarn.js": "",
	"home/u/.local/bin/poetry":                         "->../share/pipx/venvs/poetry/bin/poetry",
	"home/u/.local/share/pipx/venvs/poetry/bin/poetry": "", "home/u/.local/share/pipx/venvs/poetry/pyvenv.cfg": "",
	"home/u/.local/share/berth/auth/codex.json": "secret",
	"home/u/go/bin/gofmt":                       "", "home/u/go/pkg/mod/corp.example/private@v1.0.0/a.go": "secret",
	"opt/conda/conda-meta/history": "", "opt/conda/bin/cmake": "", "opt/conda/.condarc": "secret", "opt/conda/envs/other/lib/private.py": "secret",
	"opt/conda/envs/mine/conda-meta/history": "", "opt/conda/envs/mine/bin/pytest": "", "opt/conda/envs/mine/etc/token": "secret",
	"opt/conda/conda-meta/state": "secret", "home/u/.local/share/pipx/venvs/poetry/pipx_metadata.json": "secret",
	"home/u/.local/share/pipx/venvs/poetry/conf/security":             "->../../../../../../.ssh",
	"home/u/.local/lib/python3.12/site-packages/pytest.py":            "",
	"home/u/.m2/wrapper/dists/apache-maven-3.9/f00/conf/settings.xml": "secret",
	"home/u/opt/bin/ruby": "", "home/u/opt/lib/ruby/set.rb": "", "home/u/opt/bin/deploy": "secret", "home/u/opt/src/shop/.env": "secret",
	"home/u/other/pyproject.toml": "", "home/u/other/.venv/pyvenv.cfg": "", "home/u/other/.venv/bin/tox": "secret",
	"home/u/project/README": "",
}

var machinePath = []string{
	"home/u/project/.venv/bin", "home/u/project/node_modules/.bin", "home/u/other/.venv/bin", "home/u/opt/bin",
	"home/u/bin", "home/u/.local/bin", "home/u/go/bin", "home/u/.cargo/bin",
	"home/u/.pyenv/shims", "home/u/.nvm/versions/node/v22/bin", "home/u/.sdkman/candidates/maven/current/bin",
	"opt/conda/envs/mine/bin", "opt/conda/bin", "usr/local/go/bin", "bin",
}

func newMachine(t *testing.T) toolchain.Host {
	t.Helper()
	root := t.TempDir()
	for name, content := range machineFiles {
		path := filepath.Join(root, name)
		expect.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			expect.NoError(t, os.Symlink(target, path))
		} else {
			expect.NoError(t, os.WriteFile(path, []byte(content), 0o755))
		}
	}
	env := map[string]string{
		"HOME": root + "/home/u", "PATH": root + "/" + strings.Join(machinePath, ":"+root+"/") + ":.",
		"VIRTUAL_ENV": root + "/home/u/project/.venv", "JAVA_HOME": root + "/home/u", "RBENV_ROOT": root + "/home/u/project/rbenv",
	}
	workspace, err := hostpath.Find(root + "/home/u/project")
	expect.NoError(t, err)
	return toolchain.Host{Root: root, Getenv: func(name string) string { return env[name] }, Workspace: workspace, DataDir: root + "/home/u/.local/share/berth"}
}

// visibleFiles returns the content of each file that a sandbox with the view has.
func visibleFiles(t *testing.T, view *toolchain.View) map[string]string {
	t.Helper()
	files := map[string]string{}
	var add func(target, source string)
	add = func(target, source string) {
		if mask, masked := view.Masks[target]; masked {
			files[target] = mask.Content
			return
		}
		info, err := os.Lstat(source)
		expect.NoError(t, err)
		if info.Mode().IsRegular() {
			content, err := os.ReadFile(source)
			expect.NoError(t, err)
			files[target] = string(content)
		}
		if info.IsDir() {
			entries, err := os.ReadDir(source)
			expect.NoError(t, err)
			for _, entry := range entries {
				add(filepath.Join(target, entry.Name()), filepath.Join(source, entry.Name()))
			}
		}
	}
	for target, source := range view.Mounts {
		add(target, source)
	}
	return files
}

func TestViewHasTheToolchainsAndNoSecret(t *testing.T) {
	host := newMachine(t)
	view := host.View(nil)
	files := visibleFiles(t, view)
	for path, content := range files {
		if strings.Contains(content, "secret") {
			t.Errorf("the sandbox can read %s", path)
		}
	}
	for _, name := range []string{
		"usr/bin/bash", "usr/local/go/pkg/tool/compile", "etc/ld.so.cache", "etc/ssl/certs/roots.pem", "etc/maven/m2.conf",
		"etc/java-17/security/java.security", "home/u/.rustup/toolchains/stable/bin/cargo", "home/u/.pyenv/versions/3.12/bin/python3",
		"home/u/.nvm/versions/node/v22/bin/node", "data/nvm/versions/node/v22/bin/node",
		"home/u/.sdkman/candidates/maven/3.9/conf/logging/log.properties", "home/u/.local/lib/node_modules/yarn/bin/yarn.js",
		"home/u/.local/share/pipx/venvs/poetry/pyvenv.cfg", "opt/conda/envs/mine/bin/pytest",
		"home/u/opt/lib/ruby/set.rb", "home/u/.local/lib/python3.12/site-packages/pytest.py",
	} {
		if _, ok := files[filepath.Join(host.Root, name)]; !ok {
			t.Errorf("the sandbox lacks %s", name)
		}
	}
	for _, program := range []string{"bash", "go", "gofmt", "cargo", "python3", "node", "npm", "yarn", "mvn", "uv", "poetry", "pytest", "cmake", "ruby"} {
		if !view.Has(program) {
			t.Errorf("the view has no %s", program)
		}
	}
	if view.Has("php") {
		t.Error("the view has a php that the host lacks")
	}
	if got, want := view.Programs["cargo"], host.Root+"/home/u/.cargo/bin/rustup"; got != want {
		t.Errorf("cargo leads to %q, want %q", got, want)
	}
	expect.Contains(t, files[host.Root+"/usr/local/go/go.env"], "GOPROXY=https://proxy.golang.org", "GOTOOLCHAIN=auto")
	for _, name := range []string{"VIRTUAL_ENV", "JAVA_HOME", "RBENV_ROOT"} {
		if value := view.Env[name]; value != "" {
			t.Errorf("%s is passed on as %s", name, value)
		}
	}
	if path := view.Env["PATH"]; strings.Contains(path, "/.local/bin") || !strings.Contains(path, "/.pyenv/shims:"+host.Root+"/home/u/.nvm") {
		t.Errorf("PATH is %s", path)
	}
}

// Here even the user's PATH and variables lead into the workspace.
func TestNothingInTheWorkspaceChangesTheView(t *testing.T) {
	host := newMachine(t)
	want := host.View(nil)
	names := rapid.SampledFrom([]string{
		".venv", ".venv/bin", ".venv/bin/python3", ".venv/pyvenv.cfg", "node_modules/.bin", "node_modules/.bin/node",
		"rbenv", "rbenv/versions", "rbenv/bin", ".tool-versions", ".python-version", "go",
	})
	targets := rapid.SampledFrom([]string{"home/u", "home/u/.ssh", "home/u/.ssh/id", "home/u/bin/deploy", "etc", "opt/conda/envs/other", "home/u/go/pkg"})
	proptest.Check(t, func(t *rapid.T) {
		entries, _ := os.ReadDir(host.Workspace.Dir())
		for _, entry := range entries {
			_ = os.RemoveAll(filepath.Join(host.Workspace.Dir(), entry.Name()))
		}
		workspace, err := os.OpenRoot(host.Workspace.Dir())
		if err != nil {
			t.Fatal(err)
		}
		defer workspace.Close()
		// A step fails if an earlier one is in its way.
		for _, name := range rapid.SliceOfN(names, 1, 5).Draw(t, "names") {
			target := filepath.Join(host.Root, targets.Draw(t, "target"))
			_ = workspace.MkdirAll(filepath.Dir(name), 0o755)
			if rapid.Bool().Draw(t, "link") {
				_ = workspace.Symlink(target, name)
			} else {
				_ = workspace.WriteFile(name, []byte("home = "+target+"\npython path:"+target+"\n"), 0o755)
			}
		}
		if got := host.View(nil); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v\nwant %+v", got, want)
		}
	})
}
