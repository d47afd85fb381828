//go:build interop

package interop

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/testbed"
)

// imageStartRegistry runs Docker's registry on loopback until the test ends, and
// returns its address. It needs a password, with which the test is logged in.
func imageStartRegistry(t *testing.T) string {
	t.Helper()
	password := rand.Text()
	dir := testbed.Workspace(t, map[string]string{
		"htpasswd": imageRun(t, "htpasswd", "-Bbn", "user", password),
		"config.yml": `{version: 0.1, log: {level: error}, storage: {filesystem: {rootdirectory: storage}},
			auth: {htpasswd: {realm: images, path: htpasswd}}, http: {net: unix, addr: socket, relativeurls: true}}`,
	})
	server := exec.CommandContext(t.Context(), "docker-registry", "serve", "config.yml")
	server.Dir = dir
	expect.NoError(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // The end of the test kills it.

	// The registry can't be given a listener, and a port chosen for it could be
	// taken by the time it starts. So it has a socket, and a proxy has the port.
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", filepath.Join(dir, "socket"))
	}
	testbed.Eventually(t, "the registry listens", func() bool {
		conn, err := dial(t.Context(), "", "")
		return err == nil && conn.Close() == nil
	})
	front := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", r.In.Host },
		Transport: &http.Transport{DialContext: dial},
	})
	t.Cleanup(front.Close)

	address := front.Listener.Addr().String()
	imageLogIn(t, address, password)
	return address
}

// imageLogIn gives the test a Docker configuration with one login.
func imageLogIn(t *testing.T, registry, password string) {
	t.Helper()
	config := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, registry, base64.StdEncoding.EncodeToString([]byte("user:"+password)))
	t.Setenv("DOCKER_CONFIG", testbed.Workspace(t, map[string]string{"config.json": config}))
}

// imagePublish moves an image from Docker to the registry in its name.
func imagePublish(t *testing.T, name string) {
	t.Helper()
	imageRun(t, "docker", "push", "--quiet", name)
	imageRun(t, "docker", "rmi", name)
}

// imageRemoveLater removes an image when the test ends, if Docker has it then.
func imageRemoveLater(t *testing.T, name string) {
	t.Helper()
	t.Cleanup(func() {
		if imageIsPresent(name) {
			imageRun(t, "docker", "rmi", name)
		}
	})
}

func imageIsPresent(name string) bool {
	return exec.Command("docker", "image", "inspect", name).Run() == nil
}

// imageRun runs a program that must succeed, and returns its trimmed output. It
// also works while a test cleans up.
func imageRun(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", program, strings.Join(args, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// imageScript returns a file of testdata/images.
func imageScript(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", "images", name))
	expect.NoError(t, err)
	return string(text)
}
