package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/proptest"
)

// These tests are of what a failing network does to the client. Package
// e2e/hosted tests each method against the real service.

func connect(t *testing.T, handler http.HandlerFunc, opts ...client.Option) *client.Client {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c, err := client.New(server.URL+"/", " key\r\n", opts...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func drop(http.ResponseWriter) { panic(http.ErrAbortHandler) }

func answer(status int, body string) func(http.ResponseWriter) {
	return func(w http.ResponseWriter) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func TestRetries(t *testing.T) {
	type answers = []func(http.ResponseWriter)
	message := func(c *client.Client) error { return c.Message(t.Context(), "s", "hello") }
	remove := func(c *client.Client) error { return c.DeleteSession(t.Context(), "s") }
	put := func(content io.Reader) func(*client.Client) error {
		return func(c *client.Client) error { return c.PutFile(t.Context(), "s", "f", content) }
	}
	for _, tc := range []struct {
		name    string
		call    func(*client.Client) error
		answers answers // each of which must be asked for
		status  int
	}{
		{"a restart", message, answers{drop, answer(503, ""), answer(202, "")}, 0},
		{"a proxy's page", message, answers{answer(502, "<html>"), answer(202, "")}, 0},
		{"the rate limit", message, answers{answer(429, `{"code":"rate_limited"}`), answer(202, "")}, 0},
		{"an attempt in progress", message, answers{answer(409, `{"code":"in_progress"}`), answer(202, "")}, 0},
		{"a spent quota", message, answers{answer(429, `{"code":"exhausted"}`)}, 429},
		{"a conflict", message, answers{answer(409, `{"code":"conflict"}`)}, 409},
		{"a redirect", message, answers{func(w http.ResponseWriter) { w.Header().Set("Location", "/"); w.WriteHeader(http.StatusFound) }}, 302},
		{"a wait that is too long", message, answers{func(w http.ResponseWriter) { w.Header().Set("Retry-After", "3600"); answer(503, "")(w) }}, 503},
		{"a deletion whose answer was lost", remove, answers{drop, answer(404, "")}, 0},
		{"a deletion of nothing", remove, answers{answer(404, "")}, 404},
		{"a file", put(strings.NewReader("content")), answers{drop, answer(204, "")}, 0},
		{"a pipe", put(io.MultiReader(strings.NewReader("content"))), answers{answer(503, "")}, 503},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var mu sync.Mutex
			var seen []string
			c := connect(t, func(w http.ResponseWriter, r *http.Request) {
				mu.Lock()
				defer mu.Unlock()
				body, _ := io.ReadAll(r.Body)
				key := r.Header.Get("Idempotency-Key")
				if (key != "") != (r.Method == http.MethodPost) || r.Header.Get("Authorization") != "Bearer key" {
					t.Errorf("a %s has the headers %v", r.Method, r.Header)
				}
				seen = append(seen, key+string(body))
				tc.answers[min(len(seen), len(tc.answers))-1](w)
			})
			err := tc.call(c)
			if client.Status(err) != tc.status || (err == nil) != (tc.status == 0) {
				t.Errorf("got %v, want the status %d", err, tc.status)
			}
			mu.Lock()
			defer mu.Unlock()
			if len(seen) != len(tc.answers) || len(slices.Compact(slices.Clone(seen))) != 1 {
				t.Errorf("sent %q, want the same %d times", seen, len(tc.answers))
			}
		})
	}
}

func TestAWrongAddressIsNotRetried(t *testing.T) {
	server := httptest.NewServer(nil)
	server.Close()
	c, err := client.New(server.URL, "key", client.WithRetry(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := c.Me(ctx); err == nil || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the failure to connect", err)
	}
}

func TestNewRefusesWhatCannotWork(t *testing.T) {
	for _, args := range [][2]string{{"localhost:7420", ""}, {"ftp://host", ""}, {"http://me:password@host", ""}, {"http://host", "two\nlines"}} {
		if _, err := client.New(args[0], args[1]); err == nil || strings.Contains(err.Error(), "password") {
			t.Errorf("New(%q) gave %v", args, err)
		}
	}
}

// Wherever its connections are cut, Follow yields each stored event once.
func TestFollowResumes(t *testing.T) {
	const last = 4
	var cut atomic.Int64
	c := connect(t, func(w http.ResponseWriter, r *http.Request) {
		after, _ := strconv.Atoi(r.Header.Get("Last-Event-ID"))
		if after == last {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		var stream strings.Builder
		for seq := after + 1; seq <= last; seq++ {
			fmt.Fprintf(&stream, ": keep-alive\n\ndata: {\"type\":\"text.delta\"}\n\nid: %d\ndata: {\"type\":\"later.kind\",\"seq\":%[1]d}\n\n", seq)
		}
		fmt.Fprint(w, stream.String()[:min(int(cut.Swap(1<<20)), stream.Len())])
	})
	proptest.Check(t, func(rt *rapid.T) {
		cut.Store(rapid.Int64Range(0, 300).Draw(rt, "cut"))
		var seqs []uint64
		for event, err := range c.Follow(t.Context(), "s", 0) {
			if err != nil {
				rt.Fatal(err)
			}
			if seq := event.Head().Seq; seq != 0 {
				seqs = append(seqs, seq)
			}
			if len(seqs) == last {
				break
			}
		}
		if !slices.Equal(seqs, []uint64{1, 2, 3, 4}) {
			rt.Errorf("got the events %v", seqs)
		}
	})
}
