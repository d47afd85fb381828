package provider

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/internal/plain"
)

// An Embedder turns texts into vectors. It must be safe for concurrent use.
type Embedder interface {
	// Model identifies the vectors, without I/O. Those of one identity are cached
	// and compared, so it has to change with the model. Sandboxes see it.
	Model() string

	// Embed makes one attempt. With an error, it still returns what it was
	// charged for: the tokens, and the vectors of the first few texts. An [*Error]
	// says whether to try again.
	Embed(ctx context.Context, texts []string) (Embeddings, error)
}

// Embeddings are one vector for each text, in order, all of one dimension.
type Embeddings struct {
	Vectors [][]float32
	Tokens  int
}

// OpenAI takes 2,048 inputs of 8,192 tokens each, and 300,000 tokens in all. No
// token is shorter than a byte, so bytes keep within that without a tokenizer.
const (
	maxInputs     = 256 // fewer, to keep an answer small
	maxInputBytes = 8000
	maxBatchBytes = 280_000

	// minInputBytes is too short to be the reason for a refusal.
	minInputBytes = 128

	defaultEmbedTimeout = 30 * time.Second
)

var (
	batchRefused = regexp.MustCompile(`(?i)too many (inputs|tokens|texts|items)|too (large|long|big)|batch size|tokens[ _]per[ _]request|` +
		`max(imum)? (allowed |number of )?(input|token)|(less|fewer) than \d+ tokens|at most \d+`)
	encodingRefused = regexp.MustCompile(`(?i)encoding_format|base64`)
)

// refusesBatch reports whether less input may help. Waiting is the cure for a
// rate limit, unless one request is over it.
func (f fault) refusesBatch(status int) bool {
	if status == http.StatusTooManyRequests {
		return strings.HasPrefix(f.text, "Request too large")
	}
	return f.matches(batchRefused)
}

// NewEmbedder returns an embedder for any OpenAI-compatible /embeddings
// endpoint, by default at https://api.openai.com/v1. It makes no request.
//
// It sends the first 8,000 bytes of each text, in batches within OpenAI's
// limits. Where a service takes less, it halves the batch, then shortens the
// text, and keeps to what worked. A text that is refused for what it says gets
// the vector of its words alone, or else of a stand-in. StallTimeout bounds each
// request, by default to 30 seconds. It takes no Credentials, and ignores
// ReasoningEffort.
func NewEmbedder(cfg Config) (Embedder, error) {
	if cfg.Credentials != nil {
		return nil, errors.New("embeddings need an API key, not a log-in")
	}
	cfg.ReasoningEffort, cfg.StallTimeout = "", cmp.Or(cfg.StallTimeout, defaultEmbedTimeout)
	e, err := newEndpoint(service{name: "compat", api: api{route: "embeddings"}, baseURL: openAIBaseURL, embeds: true}, cfg)
	if err != nil {
		return nil, err
	}
	return &embedder{endpoint: e, learned: fit{inputs: maxInputs, inputBytes: maxInputBytes}}, nil
}

type embedder struct {
	endpoint

	mu      sync.Mutex
	learned fit
}

// A fit is what a service is thought to take.
type fit struct {
	inputs, inputBytes int
	floats             bool // it has refused base64
}

// Model has a digest of the URL, since two services may give one name to different models.
func (e *embedder) Model() string { return e.model + "@" + digest(e.where)[:8] }

func (e *embedder) Embed(ctx context.Context, texts []string) (Embeddings, error) {
	s := sieve{embedder: e}
	if err := s.add(ctx, texts); err != nil {
		return s.all, err
	}
	return s.all, nil
}

// fitted embeds texts in requests of a size that the service takes.
func (e *embedder) fitted(ctx context.Context, texts []string) (Embeddings, *Error) {
	e.mu.Lock()
	f := e.learned
	e.mu.Unlock()

	var all Embeddings
	for len(all.Vectors) < len(texts) {
		batch := f.batch(texts[len(all.Vectors):])
		got, err := e.request(ctx, batch, f.floats)
		all.Vectors, all.Tokens = append(all.Vectors, got.Vectors...), all.Tokens+got.Tokens
		if err == nil {
			continue
		}
		// Each round that goes on gives something up, so the loop ends.
		again := f.adapt(batch, err)
		if again || errors.Is(err, errStalled) {
			e.learn(f)
		}
		if !again {
			if err.Overflow { // size was not the cause after all
				e.learn(fit{inputs: maxInputs, inputBytes: maxInputBytes, floats: f.floats})
			}
			return all, err
		}
	}
	return all, nil
}

func (e *embedder) learn(f fit) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.learned = f
}

// batch returns the first texts, as one request can carry them.
func (f *fit) batch(texts []string) (batch []string) {
	room := maxBatchBytes
	for _, text := range texts[:min(len(texts), f.inputs)] {
		text = cmp.Or(plain.Head(text, f.inputBytes), " ") // an empty input is refused
		if room -= len(text); room < 0 {
			break
		}
		batch = append(batch, text)
	}
	return batch
}

// adapt changes f after a failure, and reports whether to try again at once.
func (f *fit) adapt(batch []string, err *Error) (again bool) {
	switch {
	case errors.Is(err, errStalled) && len(batch) > 1:
		f.inputs = len(batch) / 2 // a slow service may manage that next time
		return false
	case err.Overflow && len(batch) > 1:
		f.inputs = len(batch) / 2
	case err.Overflow && len(batch[0]) > minInputBytes:
		// It may have been this text that the batches were halved for.
		f.inputs, f.inputBytes = maxInputs, len(batch[0])*2/3
	case !err.Temporary && !f.floats && encodingRefused.MatchString(err.Message):
		f.floats = true
	default:
		return false
	}
	return true
}
