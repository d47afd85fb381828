package hosted

import (
	"archive/tar"
	"io"
	"math/rand/v2"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/testbed"
)

// apiNoise returns n bytes that are no text and don't compress.
func apiNoise(n int) string {
	noise := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // never fails
	return string(noise)
}

func (u apiUser) git(dir, stdin string, args ...string) {
	u.t.Helper()
	cmd := exec.CommandContext(u.ctx, "git", append([]string{"-C", dir, "-c", "user.name=Test", "-c", "user.email=test@example.com"}, args...)...)
	cmd.Env, cmd.Stdin = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null"), strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		u.t.Fatalf("git %v: %v\n%s", args, err, out)
	}
}

func (server apiServer) testFiles(t *testing.T) {
	t.Parallel()
	u := server.tenant(t, client.TenantSettings{})
	session := u.session()
	files := map[string]string{
		"empty":                  "",
		"deep/er/large.bin":      apiNoise(3 << 20),
		`odd ?#%41+"é".txt`:      "\ufeffCRLF\r\n",
		"page.html":              "<script>alert(1)</script>",
		"events":                 `{"not": "JSON to the API"`,
		"a/files/artifacts/diff": "named like routes",
	}
	for name, content := range files {
		u.ok(u.PutFile(u.ctx, session, name, io.MultiReader(strings.NewReader(content))))
		if u.read(u.File(u.ctx, session, name)) != content {
			t.Errorf("%s came back changed", name)
		}
	}
	u.send("GET", "/v1/sessions/"+session+"/files/missing", "").want(404, "missing")

	archive := tar.NewReader(strings.NewReader(u.read(u.Archive(u.ctx, session))))
	for header, err := archive.Next(); err != io.EOF; header, err = archive.Next() {
		u.ok(err)
		if content, ok := files[header.Name]; ok && content == string(got(io.ReadAll(archive)).in(t)) {
			delete(files, header.Name)
		}
	}
	for name := range files {
		t.Errorf("the archive lacks %s, or has other content for it", name)
	}

	long := got(u.Execute(u.ctx, session, client.Script{Script: `console.log("a".repeat(50000) + "MIDDLE" + "z".repeat(50000))`})).in(t)
	if !long.Truncated || !strings.Contains(u.read(u.Artifact(u.ctx, session, long.Artifact)), "aMIDDLEz") {
		t.Errorf("the artifact %q lacks what the result left out", long.Artifact)
	}

	u.bash(session, "mkdir /artifacts/plots && cp page.html /artifacts/plots/plot.svg")
	for _, path := range []string{"files/page.html", "artifacts/plots/plot.svg", "diff", "archive"} {
		header := u.send("GET", "/v1/sessions/"+session+"/"+path, "", "Accept", "text/html").want(200, "<script>").header
		if header.Get("Content-Type") != "application/octet-stream" || !strings.HasPrefix(header.Get("Content-Disposition"), "attachment") ||
			header.Get("X-Content-Type-Options") != "nosniff" || !strings.Contains(header.Get("Content-Security-Policy"), "sandbox") {
			t.Errorf("a browser might run %s, which has %v", path, header)
		}
	}
}

func (server apiServer) testDiff(t *testing.T) {
	t.Parallel()
	u := server.tenant(t, client.TenantSettings{})
	session := u.session()
	before := map[string]string{"kept.txt": "same\n", "src/edited.txt": "one\r\ntwo\r\n", "deleted.txt": "bye\n", "edited.bin": "\x00\x01", "deleted.bin": "\x00\x02"}
	var entries []apiEntry
	for name, content := range before {
		entries = append(entries, apiEntry{name: name, content: content})
	}
	u.ok(u.PutArchive(u.ctx, session, u.tar(entries...)))
	if patch := u.read(u.Diff(u.ctx, session)); patch != "" {
		t.Fatalf("the first archive is a change:\n%s", patch)
	}

	u.bash(session, `rm deleted.*; printf 'three' >> src/edited.txt; printf '\0\377' >> edited.bin; echo hi > 'new file.txt'`)
	u.ok(u.PutFile(u.ctx, session, "new.bin", strings.NewReader(apiNoise(5000))))
	dir := testbed.Workspace(t, before)
	u.git(dir, u.read(u.Diff(u.ctx, session)), "apply")
	for name, want := range map[string]string{
		"kept.txt": "same\n", "src/edited.txt": "one\r\ntwo\r\nthree", "edited.bin": "\x00\x01\x00\xff",
		"new file.txt": "hi\n", "new.bin": apiNoise(5000), "deleted.txt": "", "deleted.bin": "",
	} {
		if content, err := os.ReadFile(filepath.Join(dir, name)); string(content) != want || os.IsNotExist(err) != (want == "") {
			t.Errorf("after git apply, %s has %.40q, %v; want %.40q", name, content, err, want)
		}
	}

	u.ok(u.MarkBase(u.ctx, session))
	if patch := u.read(u.Diff(u.ctx, session)); patch != "" {
		t.Errorf("there are changes since a new base:\n%s", patch)
	}
}

func (server apiServer) testClone(t *testing.T) {
	t.Parallel()
	repo := testbed.Workspace(t, map[string]string{"README": "on main\n"})
	site := httptest.NewServer(&cgi.Handler{
		Path: got(exec.LookPath("git")).in(t), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + repo, "GIT_HTTP_EXPORT_ALL=1"}, Stderr: io.Discard,
	})
	defer site.Close()
	u := server.tenant(t, client.TenantSettings{AllowHosts: []string{site.Listener.Addr().String()}})
	u.git(repo, "", "init", "--initial-branch=main")
	u.git(repo, "", "add", ".")
	u.git(repo, "", "commit", "-m", "First")
	u.git(repo, "", "switch", "-c", "topic")
	u.ok(os.WriteFile(filepath.Join(repo, "README"), []byte("on topic\n"), 0o644))
	u.git(repo, "", "commit", "-am", "Second")
	u.git(repo, "", "switch", "main")
	url := site.URL + "/.git"

	session := got(u.CreateSession(u.ctx, client.NewSession{Git: &client.Git{URL: url, Ref: "topic"}})).in(t).ID
	if out := u.bash(session, "cat README; git log -1 --format=%s; echo more >> README"); out != "on topic\nSecond" {
		t.Errorf("the clone has %q", out)
	}
	if patch := u.read(u.Diff(u.ctx, session)); !strings.HasSuffix(patch, " on topic\n+more\n") {
		t.Errorf("the clone is not the base of:\n%s", patch)
	}

	for _, bad := range []struct {
		spec   client.NewSession
		status int
		part   string
	}{
		{client.NewSession{Git: &client.Git{URL: url, Ref: "nowhere"}}, 400, "nowhere"},
		{client.NewSession{Git: &client.Git{URL: "file://" + repo}}, 400, "http"},
		{client.NewSession{Git: &client.Git{URL: url}, AllowHosts: []string{}}, 400, "not on the allow-list"},
	} {
		u.refused(got(u.CreateSession(u.ctx, bad.spec)).err, bad.status, bad.part)
	}
	if left := got(u.Sessions(u.ctx, "", 0)).in(t).Sessions; len(left) != 1 {
		t.Errorf("clones that failed left sessions: %+v", left)
	}
}
