//go:build interop

package interop

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

// A hostProject is set up on the host with its own package manager. Its test
// passes once WRONG in one file has become "hello from lib".
type hostProject struct {
	name  string
	files map[string]string // REGISTRY stands for the registry's URL
	tool  string            // a pinned one to put on PATH

	setUp, test string
	buggy       string
}

var hostProjects = []hostProject{
	{
		name: "Go",
		files: map[string]string{
			"go.mod": "module app\n\ngo 1.24.0\n",
			"app_test.go": `package app
import ("testing"; "example.test/lib")
func TestGreeting(t *testing.T) { if lib.Greeting[:11]+"lib" != "WRONG" { t.Fail() } }`,
		},
		setUp: "go mod tidy && cd / && go mod download example.test/private@v1.0.0", test: "go test ./...", buggy: "app_test.go",
	},
	{
		name: "Python, with an editable install",
		files: map[string]string{
			"src/app.py": `WANT = "WRONG"`,
			"check.py":   "import app, lib\nassert app.WANT == lib.GREETING\n",
		},
		setUp: `python3 -m venv .venv && .venv/bin/pip install -q -i REGISTRY/pypi/simple/ lib &&
			echo "$PWD/src" > "$(echo .venv/lib/*/site-packages)/__editable__.app.pth"`,
		test: `.venv/bin/pip -q show lib && . .venv/bin/activate && python -B check.py`, buggy: "src/app.py",
	},
	{
		name: "npm",
		files: map[string]string{
			"package.json": `{"scripts": {"test": "node test.js"}, "dependencies": {"lib": "1.0.0"}}`,
			"test.js":      `require("assert").equal(require("lib"), "WRONG")`,
		},
		setUp: "npm install --registry REGISTRY/npm/ && npm cache add private --registry REGISTRY/npm/",
		test:  "npm ci --offline && npm test", buggy: "test.js",
	},
	{
		name: "Yarn with Plug'n'Play", tool: "yarn4",
		files: map[string]string{
			"package.json": `{"scripts": {"test": "node test.js"}, "dependencies": {"lib": "1.0.0"}}`,
			".yarnrc.yml":  "npmRegistryServer: REGISTRY/npm\nunsafeHttpWhitelist: [127.0.0.1]\nenableImmutableInstalls: false\nenableTelemetry: false\n",
			"test.js":      `require("assert").equal(require("lib"), "WRONG")`,
		},
		setUp: "yarn add private && yarn remove private", test: "yarn test", buggy: "test.js",
	},
	{
		name: "Rust, through a mirror of crates.io",
		files: map[string]string{
			"Cargo.toml": "[package]\nname = \"app\"\nversion = \"0.1.0\"\nedition = \"2021\"\n[dependencies]\nlibs = \"1\"\n",
			"src/lib.rs": `#[test] fn greeting() { assert_eq!(&libs::GREETING[..14], "WRONG"); }`,
		},
		setUp: `mkdir -p ~/.cargo && printf '[source]\ncrates-io.replace-with = "m"\nm.registry = "sparse+REGISTRY/crates/"' > ~/.cargo/config.toml &&
			cargo add private@1 && cargo fetch && cargo remove private && cargo fetch`,
		test: "cargo test --lib", buggy: "src/lib.rs",
	},
	{
		name: "Java",
		files: map[string]string{
			"pom.xml": `<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>app</artifactId><version>1</version>
				<build><extensions><extension><groupId>test</groupId><artifactId>lib</artifactId><version>1.0.0</version></extension></extensions></build></project>`,
			"Check.java": `class Check { public static void main(String[] args) throws Exception {
				if (!new String(Check.class.getResourceAsStream("/greeting.txt").readAllBytes()).equals("WRONG")) System.exit(1); } }`,
		},
		// The registry stands in for Maven Central, and then for a company's own.
		setUp: `fetch() { printf '<settings><mirrors><mirror><id>%s</id><mirrorOf>*</mirrorOf><url>REGISTRY/maven/</url></mirror></mirrors></settings>' $1 > ~/s.xml
				mvn -q -s ~/s.xml -Dmaven.repo.local=$HOME/.m2/repository validate -f $2; }
			sed s/lib/private/ pom.xml > ~/other.xml && fetch central pom.xml && fetch nexus ~/other.xml`,
		test: "mvn -q validate && java -cp /cache/maven/test/lib/1.0.0/lib-1.0.0.jar Check.java", buggy: "Check.java",
	},
	{
		name: "C, with a build folder that the host configured",
		files: map[string]string{
			"CMakeLists.txt": "cmake_minimum_required(VERSION 3.13)\nproject(app C)\nenable_testing()\nadd_executable(t t.c)\nadd_test(NAME t COMMAND t)\n",
			"t.c":            "#include <string.h>\nint main(void) { return strcmp(\"hello from lib\", \"WRONG\") != 0; }\n",
		},
		setUp: "cmake -B build", test: "cmake -B build && cmake --build build && ctest --test-dir build", buggy: "t.c",
	},
}

func TestHostProjectsGoFromRedToGreen(t *testing.T) {
	registry := startPackageRegistry(t)
	for _, name := range []string{"lib", "private"} {
		registry.publishWheel(name)
		registry.publishNpm(name, "1.0.0")
		registry.publishGoModule("example.test/" + name)
		registry.publishJar("test", name, "1.0.0")
	}
	registry.publishCrate("libs")
	registry.publishCrate("private")
	registry.publishJar("org.codehaus.plexus", "plexus-utils", "1.1")

	for _, project := range hostProjects {
		t.Run(project.name, func(t *testing.T) {
			files := map[string]string{}
			for name, content := range project.files {
				files[name] = strings.ReplaceAll(content, "REGISTRY", registry.URL)
			}
			dir, env := testbed.Workspace(t, files), hostEnv(t, registry, project.tool)
			runOnHost(t, dir, env, "bash", "-ec", strings.ReplaceAll(project.setUp, "REGISTRY", registry.URL))

			test := fakemodel.Script(fmt.Sprintf("return bash({command: %q, timeoutMs: 600000})", project.test))
			model := fakemodel.Start(
				test,
				fakemodel.Script(fmt.Sprintf(`await bash("sed -i 's/WRONG/hello from lib/' %s")`, project.buggy)),
				test,
				fakemodel.Script(`return bash("find /cache /berth/downloads -ipath '*private*' -not -path '/cache/go-build/*'; find /berth/downloads -type f -exec zgrep -l private {} + || true")`),
				fakemodel.Script(`await taskComplete("Fixed.")`))
			defer model.Close()
			var results []*coordinator.ScriptResult
			for line := range bytes.Lines(runOnHost(t, dir, env, testbed.Coordinator(t), "run", "--json", "--base-url", model.URL(), "Fix it.")) {
				event, err := coordinator.UnmarshalEvent(line)
				expect.NoError(t, err)
				if result, ok := event.(*coordinator.ScriptResult); ok {
					results = append(results, result)
				}
			}
			if red, green := results[0], results[2]; red.Status != coordinator.StatusError || green.Status != coordinator.StatusOK {
				t.Errorf("before the fix: %s\n%s\nafter it: %s\n%s", red.Status, red.Output, green.Status, green.Output)
			}
			if strings.Contains(results[3].Output, "/") {
				t.Errorf("another project's package is in the sandbox:\n%s", results[3].Output)
			}
		})
	}
}

// hostEnv is that of a user with empty caches, and the toolchains of whoever runs the test.
func hostEnv(t *testing.T, registry *packageRegistry, tool string) []string {
	t.Helper()
	path := os.Getenv("PATH")
	if tool != "" {
		path = filepath.Join(pinnedTool(t, tool), "bin") + ":" + path
	}
	env := []string{"HOME=" + t.TempDir(), "PATH=" + path, "GOPROXY=" + registry.URL + goPath, "GOSUMDB=off", "GOFLAGS=-modcacherw"}
	for variable, folder := range map[string]string{"RUSTUP_HOME": ".rustup", "PYENV_ROOT": ".pyenv"} {
		env = append(env, variable+"="+filepath.Join(os.Getenv("HOME"), folder))
	}
	for _, variable := range []string{"RUSTUP_HOME", "PYENV_ROOT", "JAVA_HOME", "DOCKER_HOST"} {
		if value := os.Getenv(variable); value != "" {
			env = append(env, variable+"="+value)
		}
	}
	return env
}

func runOnHost(t *testing.T, dir string, env []string, program string, args ...string) []byte {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, env, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s\n%s", program, args, err, out, &stderr)
	}
	return out
}
