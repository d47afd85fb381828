package fakemodel

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"math"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/berth/berth/internal/vector"
)

// An Embedder says how a [Server] answers requests for embeddings. The zero
// value gives 64 dimensions, within OpenAI's limits.
type Embedder struct {
	Dimension int

	// The limits: 2,048 inputs, 8,192 tokens in each, and 300,000 in all.
	MaxInputs, MaxInputTokens, MaxRequestTokens int

	// Floats ignores a request for base64, as some services do.
	Floats bool

	// Intercept, if set, sees each valid request, and may return a turn to answer
	// in place of the vectors. Requests that overlap call it concurrently.
	Intercept func(EmbeddingRequest) Turn
}

// An EmbeddingRequest is a request for embeddings, as it arrived.
type EmbeddingRequest struct {
	Header http.Header `json:"-"`
	Number int         `json:"-"` // from 1

	Model    string   `json:"model"`
	Input    []string `json:"input"`
	Encoding string   `json:"encoding_format"`
}

// Tokens returns what the server counts for the request: one for every four bytes.
func (r EmbeddingRequest) Tokens() (tokens int) {
	for _, text := range r.Input {
		tokens += tokensIn(text)
	}
	return tokens
}

func tokensIn(text string) int { return (len(text) + 3) / 4 }

// SetEmbedder changes how later requests for embeddings are answered.
func (s *Server) SetEmbedder(e Embedder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.embedder = e
}

// EmbeddingRequests returns the requests for embeddings so far, oldest first,
// with those that were refused.
func (s *Server) EmbeddingRequests() []EmbeddingRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.embedded)
}

// Embedding returns the vector that a server gives for text: its words, hashed
// into a unit vector. Texts that share words are close; meaning plays no part.
func Embedding(text string, dimension int) []float32 {
	counts := make([]float64, dimension)
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	if len(words) == 0 {
		words = []string{text}
	}
	for _, word := range words {
		hash := fnv.New32a()
		hash.Write([]byte(word))
		counts[int(hash.Sum32()>>1)%dimension]++
	}
	var squares float64
	for _, n := range counts {
		squares += n * n
	}
	v, length := make([]float32, dimension), math.Sqrt(squares)
	for i, n := range counts {
		v[i] = float32(n / length)
	}
	return v
}

func (s *Server) embed(w http.ResponseWriter, r *http.Request) {
	req := EmbeddingRequest{Header: r.Header.Clone()}
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&req)
	s.mu.Lock()
	req.Number = len(s.embedded) + 1
	s.embedded = append(s.embedded, req)
	e := s.embedder
	s.mu.Unlock()

	turn := Service{Token: s.rules.Token}.check(Request{Header: req.Header})
	switch broken := e.check(req); {
	case turn != nil:
	case err != nil:
		turn = refuse("read the request: " + err.Error())
	case broken != "":
		turn = refuse(broken)
	case e.Intercept != nil:
		turn = e.Intercept(req)
	}
	if turn == nil {
		turn = e.answer(req)
	}
	turn(w, r)
}

// check returns the real service's complaint about a request, or "".
func (e Embedder) check(req EmbeddingRequest) string {
	inputs, each, all := cmp.Or(e.MaxInputs, 2048), cmp.Or(e.MaxInputTokens, 8192), cmp.Or(e.MaxRequestTokens, 300_000)
	longest := 0
	for _, text := range req.Input {
		longest = max(longest, tokensIn(text))
	}
	return cmp.Or(
		require(req.Model != "", "you must provide a model parameter"),
		require(slices.Contains([]string{"", "float", "base64"}, req.Encoding), "encoding_format must be float or base64"),
		require(len(req.Input) > 0 && !slices.Contains(req.Input, ""), "'$.input' is invalid"),
		require(len(req.Input) <= inputs, fmt.Sprintf("Too many inputs. The max number of inputs is %d.", inputs)),
		require(longest <= each, fmt.Sprintf("This model's maximum context length is %d tokens, however you requested %d tokens", each, longest)),
		require(req.Tokens() <= all, fmt.Sprintf("Requested %d tokens, max %d tokens per request", req.Tokens(), all)),
	)
}

// answer lists the vectors backwards, since only their index says which is which.
func (e Embedder) answer(req EmbeddingRequest) Turn {
	type item struct {
		Object    string          `json:"object"`
		Index     int             `json:"index"`
		Embedding json.RawMessage `json:"embedding"`
	}
	list := struct {
		Object string         `json:"object"`
		Model  string         `json:"model"`
		Data   []item         `json:"data"`
		Usage  map[string]int `json:"usage"`
	}{Object: "list", Model: req.Model, Usage: map[string]int{"prompt_tokens": req.Tokens(), "total_tokens": req.Tokens()}}
	for i, text := range slices.Backward(req.Input) {
		v := Embedding(text, cmp.Or(e.Dimension, 64))
		var encoded string
		if req.Encoding == "base64" && !e.Floats {
			encoded = encode(base64.StdEncoding.EncodeToString(vector.Append(nil, v)))
		} else {
			encoded = encode(v)
		}
		list.Data = append(list.Data, item{Object: "embedding", Index: i, Embedding: json.RawMessage(encoded)})
	}
	return Status(http.StatusOK, http.Header{"Content-Type": {"application/json"}}, encode(list))
}
