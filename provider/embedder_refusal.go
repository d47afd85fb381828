package provider

import (
	"context"
	"net/http"
	"strings"
	"unicode"
)

// standIn is a text that no working service has a reason to refuse.
const standIn = "omitted"

// refusesText reports whether what a text says may be the cause of err, which can be nil.
func refusesText(err *Error) bool {
	return err != nil && !err.Temporary && !err.Overflow &&
		(err.Status == http.StatusBadRequest || err.Status == http.StatusUnprocessableEntity)
}

// A sieve embeds the texts of one call, and singles out those that are refused.
type sieve struct {
	embedder *embedder
	all      Embeddings
	standIn  []float32 // nil before the first refusal
}

// add appends a vector for each text.
func (s *sieve) add(ctx context.Context, texts []string) *Error {
	got, err := s.request(ctx, texts...)
	s.all.Vectors = append(s.all.Vectors, got...)
	if !refusesText(err) {
		return err
	}
	if s.standIn == nil {
		// A service that refuses this refuses everything, so halving would be in vain.
		probe, err := s.request(ctx, standIn)
		if err != nil {
			return err
		}
		s.standIn = probe[0]
	}
	rest := texts[len(got):]
	if len(rest) == 1 {
		return s.replace(ctx, rest[0])
	}
	if err := s.add(ctx, rest[:len(rest)/2]); err != nil {
		return err
	}
	return s.add(ctx, rest[len(rest)/2:])
}

// replace appends a vector for a refused text: that of its words alone, which
// can spell no special token, or else the stand-in's.
func (s *sieve) replace(ctx context.Context, text string) *Error {
	words := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	got, err := s.request(ctx, strings.Join(words, " "))
	if refusesText(err) {
		got, err = [][]float32{s.standIn}, nil
	}
	s.all.Vectors = append(s.all.Vectors, got...)
	return err
}

func (s *sieve) request(ctx context.Context, texts ...string) ([][]float32, *Error) {
	got, err := s.embedder.fitted(ctx, texts)
	s.all.Tokens += got.Tokens
	return got.Vectors, err
}
