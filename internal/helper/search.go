package helper

import (
	"encoding/base64"

	"github.com/berth/berth/internal/vector"
)

// SearchArgs are the arguments of search.
type SearchArgs struct {
	Query string `json:"query"`
	Limit uint   `json:"limit,omitempty"`
}

// EmbedArgs are the texts to embed. With none, the call only names the model,
// and costs nothing.
type EmbedArgs struct {
	Texts []string `json:"texts,omitempty"`
}

// Embeddings are one vector for each text, in order, all of one dimension.
type Embeddings struct {
	// Model differs between models whose vectors can't be compared.
	Model   string   `json:"model"`
	Vectors []Vector `json:"vectors,omitempty"`
}

// A Vector is base64 in JSON, of little-endian float32s.
type Vector []float32

// MarshalText implements [encoding.TextMarshaler].
func (v Vector) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, vector.Append(nil, v)), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (v *Vector) UnmarshalText(text []byte) error {
	data, err := base64.StdEncoding.AppendDecode(nil, text)
	if err == nil {
		*v, err = vector.Parse(data)
	}
	return err
}
