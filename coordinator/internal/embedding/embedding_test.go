package embedding_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth/berth/coordinator/internal/embedding"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/provider"
)

func TestMain(m *testing.M) { expect.NoLeaksButNATS(m) }

var must = expect.NoError

// A service is a stand-in endpoint.
type service struct {
	*fakemodel.Server
	seen int // requests
}

func serve(t *testing.T) *service {
	t.Helper()
	s := &service{Server: fakemodel.Start()}
	t.Cleanup(s.Close)
	return s
}

func (s *service) embedder(t *testing.T, model string) provider.Embedder {
	t.Helper()
	e, err := provider.NewEmbedder(provider.Config{BaseURL: s.URL(), Model: model})
	must(t, err)
	return e
}

// news returns the texts that have arrived since it was last called.
func (s *service) news() (texts []string) {
	requests := s.EmbeddingRequests()
	for _, r := range requests[s.seen:] {
		texts = append(texts, r.Input...)
	}
	s.seen = len(requests)
	return texts
}

// play answers the next requests with turns, where they aren't nil.
func (s *service) play(turns ...fakemodel.Turn) {
	before := len(s.EmbeddingRequests())
	s.SetEmbedder(fakemodel.Embedder{Intercept: func(r fakemodel.EmbeddingRequest) fakemodel.Turn {
		if i := r.Number - before - 1; i < len(turns) {
			return turns[i]
		}
		return nil
	}})
}

func numbered(n int) (texts []string) {
	for i := range n {
		texts = append(texts, fmt.Sprint("text ", i))
	}
	return texts
}

func rightVectors(got provider.Embeddings, texts []string, dimension int) bool {
	return slices.EqualFunc(got.Vectors, texts, func(v []float32, text string) bool {
		return slices.Equal(v, fakemodel.Embedding(text, dimension))
	})
}

func TestClientRetriesBriefly(t *testing.T) {
	busy := fakemodel.Status(http.StatusServiceUnavailable, nil, "")
	ok := func(body string) fakemodel.Turn { return fakemodel.Status(http.StatusOK, nil, body) }
	s := serve(t)
	for _, tt := range []struct {
		turns    []fakemodel.Turn
		attempts int
		want     string
	}{
		{[]fakemodel.Turn{busy, busy}, 3, "<nil>"},
		{[]fakemodel.Turn{busy, busy, busy}, 3, "503"},
		{[]fakemodel.Turn{fakemodel.Status(http.StatusUnauthorized, nil, "")}, 1, "401"},
		{[]fakemodel.Turn{ok(`{"data":[{"embedding":[]}]}`)}, 1, "a vector of 0 numbers"},
		{[]fakemodel.Turn{ok(`{"data":[{"embedding":"AADAfw=="}]}`)}, 1, "not finite"},
	} {
		s.play(tt.turns...)
		_, err := embedding.NewClient(s.embedder(t, "m"), time.Millisecond).Embed(t.Context(), []string{"a"})
		if attempts := len(s.news()); attempts != tt.attempts || !strings.Contains(fmt.Sprint(err), tt.want) {
			t.Errorf("got %v after %d attempts, want %s after %d", err, attempts, tt.want, tt.attempts)
		}
	}
}

func TestClientHonoursRetryAfter(t *testing.T) {
	limited := func(seconds string) fakemodel.Turn {
		return fakemodel.Status(http.StatusTooManyRequests, http.Header{"Retry-After": {seconds}}, "")
	}
	s := serve(t)
	client := embedding.NewClient(s.embedder(t, "m"), time.Millisecond)
	s.play(limited("0.1"), nil, limited("120"))
	start := time.Now()
	if _, err := client.Embed(t.Context(), []string{"a"}); err != nil || time.Since(start) < 100*time.Millisecond {
		t.Errorf("got %v after %s", err, time.Since(start))
	}
	for _, text := range []string{"b", "c"} {
		if _, err := client.Embed(t.Context(), []string{text}); err == nil || !strings.Contains(err.Error(), "asks to wait") {
			t.Errorf("got %v", err)
		}
	}
	if got := s.news(); !slices.Equal(got, []string{"a", "a", "b"}) {
		t.Errorf("the service got %q", got)
	}
}

// stalling is an embedder whose every call times out.
type stalling struct{ calls int }

func (*stalling) Model() string { return "m" }

func (s *stalling) Embed(context.Context, []string) (provider.Embeddings, error) {
	s.calls++
	time.Sleep(30 * time.Second)
	return provider.Embeddings{}, &provider.Error{Temporary: true}
}

func TestClientRestsAfterAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var embedder stalling
		client := embedding.NewClient(&embedder, time.Second)
		for _, want := range []int{1, 1, 2} {
			if _, err := client.Embed(t.Context(), []string{"a"}); err == nil || embedder.calls != want {
				t.Errorf("got %v after %d calls, want a failure after %d", err, embedder.calls, want)
			}
			time.Sleep(40 * time.Second)
		}
	})
}
