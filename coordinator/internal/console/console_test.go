package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"strings"
	"testing"
)

func ask(method, target, etag string) *httptest.ResponseRecorder {
	request, response := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	request.Header.Set("If-None-Match", etag)
	Handler().ServeHTTP(response, request)
	return response
}

func TestRoutes(t *testing.T) {
	for _, test := range []struct {
		method, target string
		status         int
		mediaType      string
	}{
		{"GET", "/", 200, "text/html"},
		{"HEAD", "/", 200, "text/html"},
		{"GET", "/assets/main.js", 200, "text/javascript"},
		{"GET", "/assets/css/base.css", 200, "text/css"},
		{"POST", "/", 405, "text/plain"},
		{"GET", "/index.html", 404, "text/plain"},
		{"GET", "/assets/", 404, "text/plain"},
		{"GET", "/assets/css", 404, "text/plain"},
		{"GET", "/assets/../index.html", 404, "text/plain"},
		{"GET", "/v1/sessions", 404, "text/plain"},
	} {
		got := ask(test.method, test.target, "")
		if mediaType := got.Header().Get("Content-Type"); got.Code != test.status || !strings.HasPrefix(mediaType, test.mediaType) {
			t.Errorf("%s %s = %d %s, want %d %s", test.method, test.target, got.Code, mediaType, test.status, test.mediaType)
		}
		if csp := got.Header().Get("Content-Security-Policy"); !strings.HasPrefix(csp, "default-src 'none'") || strings.Contains(csp, "unsafe") {
			t.Errorf("%s %s has the policy %q", test.method, test.target, csp)
		}
	}
}

func TestAnUnchangedFileIsNotSentAgain(t *testing.T) {
	etag := ask("GET", "/", "").Header().Get("ETag")
	if got := ask("GET", "/", etag).Code; got != http.StatusNotModified {
		t.Errorf("with its own tag, the page is a %d", got)
	}
	if got := ask("GET", "/assets/main.js", etag).Code; got != http.StatusOK {
		t.Errorf("with the page's tag, another file is a %d", got)
	}
}

// Not every browser enforces Trusted Types.
func TestNoFileMakesMarkupOfAString(t *testing.T) {
	sink := regexp.MustCompile(`(inner|outer|Adjacent|set|parse)HTML|document\.write|DOMParser|ContextualFragment|srcdoc|\beval\(|new Function`)
	err := fs.WalkDir(static, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := static.ReadFile(name)
		if found := sink.Find(content); found != nil {
			t.Errorf("%s uses %s", name, found)
		}
		if mediaTypes[path.Ext(name)] == "" {
			t.Errorf("%s has no media type", name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
