package hosted

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/testbed"
)

// An apiServer is the server that the tests under TestAPI share.
type apiServer struct{ *testbed.Server }

// An apiUser holds a key to a server, for one test.
type apiUser struct {
	*client.Client
	t         *testing.T
	ctx       context.Context
	server    apiServer
	name, key string
}

// user returns a user whose client never retries, so that it hides no refusal.
func (server apiServer) user(t *testing.T, key string) apiUser {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return apiUser{Client: got(client.New(server.URL, key, client.WithRetry(0))).in(t), t: t, ctx: ctx, server: server, key: key}
}

func (server apiServer) admin(t *testing.T) apiUser {
	t.Helper()
	return server.user(t, server.AdminKey)
}

func (server apiServer) tenant(t *testing.T, settings client.TenantSettings) apiUser {
	t.Helper()
	name := "tenant-" + id.New()
	_, key := server.Tenant(t, client.NewTenant{Name: name, TenantSettings: settings})
	u := server.user(t, key)
	u.name = name
	return u
}

// An outcome is what a call returned.
type outcome[T any] struct {
	value T
	err   error
}

func got[T any](value T, err error) outcome[T] { return outcome[T]{value, err} }

// in returns the value, or ends the test.
func (o outcome[T]) in(t *testing.T) T {
	t.Helper()
	if o.err != nil {
		t.Fatal(o.err)
	}
	return o.value
}

func (u apiUser) ok(err error) {
	u.t.Helper()
	if err != nil {
		u.t.Fatal(err)
	}
}

// refused checks that err has a status, and a message with part in it.
func (u apiUser) refused(err error, status int, part string) {
	u.t.Helper()
	if client.Status(err) != status || !strings.Contains(err.Error(), part) {
		u.t.Errorf("got %d, %v; want %d and %q", client.Status(err), err, status, part)
	}
}

func (u apiUser) session() string {
	u.t.Helper()
	return got(u.CreateSession(u.ctx, client.NewSession{})).in(u.t).ID
}

// run returns the output of a script that must succeed.
func (u apiUser) run(session, script string) string {
	u.t.Helper()
	result := got(u.Execute(u.ctx, session, client.Script{Script: script})).in(u.t)
	if result.Status != coordinator.StatusOK {
		u.t.Fatalf("the script ended as %s: %s", result.Status, result.Output)
	}
	return strings.TrimSpace(result.Output)
}

func (u apiUser) bash(session, command string) string {
	u.t.Helper()
	return u.run(session, "return await bash("+string(got(json.Marshal(command)).in(u.t))+")")
}

// read returns the whole of a download.
func (u apiUser) read(body io.ReadCloser, err error) string {
	u.t.Helper()
	u.ok(err)
	defer body.Close()
	return string(got(io.ReadAll(body)).in(u.t))
}

// apiAwait returns the first event of type E after a seq.
func apiAwait[E coordinator.Event](u apiUser, session string, after uint64) E {
	u.t.Helper()
	for event, err := range u.Follow(u.ctx, session, after) {
		u.ok(err)
		if wanted, ok := event.(E); ok {
			return wanted
		}
	}
	panic("Follow ended without an error")
}

// open sends a request as curl would. header is names and values in turn.
func (u apiUser) open(method, path string, body io.Reader, header ...string) *http.Response {
	u.t.Helper()
	req := got(http.NewRequestWithContext(u.ctx, method, u.server.URL+path, body)).in(u.t)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if u.key != "" {
		req.Header.Set("Authorization", "Bearer "+u.key)
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	u.ok(err)
	return resp
}

// An apiAnswer is a whole response.
type apiAnswer struct {
	t       *testing.T
	request string
	status  int
	header  http.Header
	body    string
}

func (u apiUser) send(method, path, body string, header ...string) apiAnswer {
	u.t.Helper()
	resp := u.open(method, path, strings.NewReader(body), header...) //nolint:bodyclose // read closes it
	return apiAnswer{u.t, method + " " + path, resp.StatusCode, resp.Header, u.read(resp.Body, nil)}
}

// want checks the status, that the body has each part, and that a refusal is a
// problem document.
func (a apiAnswer) want(status int, parts ...string) apiAnswer {
	a.t.Helper()
	if a.status != status {
		a.t.Errorf("%s: got %d, want %d: %.500s", a.request, a.status, status, a.body)
		return a
	}
	for _, part := range parts {
		if !strings.Contains(a.body, part) {
			a.t.Errorf("%s: want %q in %.500s", a.request, part, a.body)
		}
	}
	if status < http.StatusBadRequest {
		return a
	}
	var p client.Error
	if json.Unmarshal([]byte(a.body), &p) != nil || p.Status != status || p.Title == "" || p.Detail == "" || p.Code == "" ||
		a.header.Get("Content-Type") != "application/problem+json" {
		a.t.Errorf("%s: want a problem document, got %s: %.500s", a.request, a.header.Get("Content-Type"), a.body)
	}
	if status == http.StatusTooManyRequests && a.header.Get("Retry-After") == "" {
		a.t.Errorf("%s: a 429 has no Retry-After", a.request)
	}
	return a
}

// field returns a string of the answer's JSON.
func (a apiAnswer) field(name string) string {
	a.t.Helper()
	var fields map[string]json.RawMessage
	var value string
	if json.Unmarshal([]byte(a.body), &fields) != nil || json.Unmarshal(fields[name], &value) != nil {
		a.t.Fatalf("%s: no string %q in %.500s", a.request, name, a.body)
	}
	return value
}

// An apiEntry is a file of a tar, or with a link, a symbolic link.
type apiEntry struct{ name, content, link string }

func (u apiUser) tar(entries ...apiEntry) *bytes.Buffer {
	u.t.Helper()
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Mode: 0o644, Size: int64(len(e.content)), Linkname: e.link}
		if e.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		u.ok(w.WriteHeader(header))
		got(io.WriteString(w, e.content)).in(u.t)
	}
	u.ok(w.Close())
	return &archive
}
