package api

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/berth/berth/internal/fault"
)

// The routes are tested in e2e/hosted. These tests cover what would take too
// long there, or needs the service to fail.

const shortTimeout = 200 * time.Millisecond

// An httpVersion is a version of HTTP. Each has its own deadlines.
type httpVersion string

var httpVersions = []httpVersion{"HTTP/1.1", "HTTP/2.0"}

// send sends one request to a server that answers with handle.
func (p httpVersion) send(t *testing.T, body io.Reader, handle func(*exchange)) *http.Response {
	t.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		x := newExchange(w, r, shortTimeout)
		defer func() { x.finish(recover()) }()
		handle(x)
	}))
	server.EnableHTTP2 = p == "HTTP/2.0"
	server.StartTLS()
	t.Cleanup(server.Close)
	resp, err := server.Client().Post(server.URL, bytesType, body)
	if err != nil {
		t.Fatalf("%s: %v", p, err)
	}
	return resp
}

func TestAStalledSenderIsDropped(t *testing.T) {
	for _, p := range httpVersions {
		t.Run(string(p), func(t *testing.T) {
			body, stalled := io.Pipe()
			resp := p.send(t, io.MultiReader(strings.NewReader("{"), body), func(x *exchange) {
				_, err := readJSON(x.body)
				x.refuse(err)
			})
			defer resp.Body.Close()
			defer stalled.Close() // first, since closing the response waits for the sender
			if resp.StatusCode != http.StatusRequestTimeout {
				t.Errorf("got %s", resp.Status)
			}
		})
	}
}

func TestAStalledReaderIsDropped(t *testing.T) {
	for _, p := range httpVersions {
		t.Run(string(p), func(t *testing.T) {
			dropped := make(chan error)
			resp := p.send(t, nil, func(x *exchange) {
				defer func() { dropped <- x.failure }()
				x.attach("endless", endless{})
			})
			defer resp.Body.Close()
			if failure := <-dropped; failure != nil {
				t.Errorf("the service took the blame: %v", failure)
			}
		})
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// The deadlines are for the client's progress, and not for the service's.
func TestQuietWorkOutlastsTheTimeout(t *testing.T) {
	for _, p := range httpVersions {
		t.Run(string(p), func(t *testing.T) {
			resp := p.send(t, strings.NewReader("{}"), func(x *exchange) {
				data, _ := readJSON(x.body)
				_, _ = x.Write(data)
				x.Flush()
				select {
				case <-time.After(2 * shortTimeout):
					fmt.Fprint(x, " and later")
				case <-x.request.Context().Done():
				}
			})
			defer resp.Body.Close()
			if all, err := io.ReadAll(resp.Body); err != nil || string(all) != "{} and later" {
				t.Errorf("got %q, %v", all, err)
			}
		})
	}
}

func TestABrokenDownloadDoesNotLookWhole(t *testing.T) {
	for _, p := range httpVersions {
		t.Run(string(p), func(t *testing.T) {
			content, source := io.Pipe()
			source.CloseWithError(errors.New("the sandbox died"))
			resp := p.send(t, nil, func(x *exchange) { x.attach("half", io.MultiReader(strings.NewReader("half"), content)) })
			defer resp.Body.Close()
			if all, err := io.ReadAll(resp.Body); err == nil {
				t.Errorf("got %q, and no error", all)
			}
		})
	}
}

func TestFailuresBecomeProblems(t *testing.T) {
	for _, tc := range []struct {
		name       string
		handle     func(*exchange)
		status     int
		retryAfter string
		logged     bool // and not shown
	}{
		{"a fault", func(x *exchange) { x.refuse(fmt.Errorf("wrapped: %w", fault.Conflict.Errorf("cause"))) }, 409, "", false},
		{"a quota", func(x *exchange) { x.refuse(fault.Exhausted.Errorf("cause").After(1500 * time.Millisecond)) }, 429, "2", false},
		{"an outage", func(x *exchange) { x.refuse(fault.Unavailable.Errorf("cause")) }, 503, "1", false},
		{"plain text", func(x *exchange) { http.Error(x, "cause", http.StatusNotFound) }, 404, "", false},
		{"an internal fault", func(x *exchange) { x.refuse(fault.Internal.Errorf("cause")) }, 500, "", true},
		{"any other error", func(x *exchange) { x.refuse(errors.New("cause")) }, 500, "", true},
		{"a panic", func(*exchange) { panic("cause") }, 500, "", true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			w := httptest.NewRecorder()
			x := newExchange(w, httptest.NewRequest(http.MethodGet, "/", nil), clientTimeout)
			func() {
				defer func() { x.finish(recover()) }()
				tc.handle(x)
			}()
			if w.Code != tc.status || w.Header().Get("Content-Type") != problemType || w.Header().Get("Retry-After") != tc.retryAfter {
				t.Errorf("got %d, %v", w.Code, w.Header())
			}
			if strings.Contains(w.Body.String(), "cause") == tc.logged || strings.Contains(fmt.Sprint(x.failure), "cause") != tc.logged {
				t.Errorf("the client got %s, and the log %v", w.Body, x.failure)
			}
		})
	}
}
