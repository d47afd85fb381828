//go:build interop

package interop

import (
	"crypto/rand"
	"os/exec"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/sandbox"
)

// imageHello is a script that needs the image's bash.
const imageHello = `return bash("echo hello from $0")`

// imageCoordinator runs the coordinator in a workspace whose hello.js is
// imageHello. It checks the exit code, and returns all that was printed.
func imageCoordinator(t *testing.T, wantCode int, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testbed.Coordinator(t), args...)
	cmd.Dir = testbed.Workspace(t, map[string]string{"hello.js": imageHello})
	cmd.Env = append(testbed.Environ(), "BERTH_DATA_DIR="+t.TempDir())
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != wantCode {
		t.Fatalf("%q: got %v, want exit code %d\n%s", args, err, wantCode, out)
	}
	return string(out)
}

func TestMissingImageIsPulled(t *testing.T) {
	registry := imageStartRegistry(t)
	name := registry + "/shell"
	imageNewRootfs(t).load(name)
	imagePublish(t, name)

	t.Run("not by doctor", func(t *testing.T) {
		expect.Contains(t, imageCoordinator(t, 2, "doctor", "--image", name), "let the first task pull it")
		if imageIsPresent(name) {
			t.Error("doctor pulled the image")
		}
	})
	t.Run("not with a wrong password", func(t *testing.T) {
		imageLogIn(t, registry, "guess")
		expect.Contains(t, imageCoordinator(t, 2, "exec", "hello.js", "--image", name), "can't pull image "+name, "unauthorized", "docker login")
	})
	t.Run("not with a wrong tag", func(t *testing.T) {
		expect.Contains(t, imageCoordinator(t, 2, "exec", "hello.js", "--image", name+":absent"), "can't pull image "+name, "not found")
	})
	t.Run("by a local session", func(t *testing.T) {
		imageRemoveLater(t, name)
		expect.Contains(t, imageCoordinator(t, 0, "exec", "hello.js", "--image", name), "Pulling image "+name, "Pulled image "+name, "hello from")
	})
	t.Run("by a server", func(t *testing.T) {
		imageRemoveLater(t, name)
		server := testbed.Serve(t, testbed.ServeOptions{Flags: []string{"--allow-image", name, "--pool", "0"}})
		tenant, _ := server.Tenant(t, client.NewTenant{Name: "acme"})
		session, err := tenant.CreateSession(t.Context(), client.NewSession{Image: name})
		expect.NoError(t, err)
		result, err := tenant.Execute(t.Context(), session.ID, client.Script{Script: imageHello})
		expect.NoError(t, err)
		expect.Contains(t, result.Output, "hello from")
		expect.Contains(t, server.Log(), "Pulled image "+name)
	})
}

func TestPackageIsAddedAsALayer(t *testing.T) {
	// A session builds the default image if it is missing.
	expect.NoError(t, testbed.Open(t, local.Options{}).Close())
	name := "berth-test-" + strings.ToLower(rand.Text())
	imageRun(t, "docker", "tag", sandbox.DefaultImage, name)
	imageRemoveLater(t, name)
	layers := func() string {
		return imageRun(t, "docker", "inspect", "--format", `{{join .RootFS.Layers " "}}`, name)
	}
	before := layers()

	expect.Contains(t, imageCoordinator(t, 0, "image", "build", "--image", name, "--package", "sl"), "Adding sl to image")
	after := layers()
	added, extended := strings.CutPrefix(after, before)
	if !extended || len(strings.Fields(added)) != 1 {
		t.Errorf("the layers went from %s to %s, want one more", before, after)
	}
	imageRun(t, "docker", "run", "--rm", "--network", "none", name, "test", "-x", "/usr/games/sl")

	expect.Contains(t, imageCoordinator(t, 2, "image", "build", "--image", name, "--package", "no-such-package"), "Unable to locate package")
	if layers() != after {
		t.Error("a failed build changed the image")
	}
}
