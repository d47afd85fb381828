package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/berth/berth/internal/vector"
)

// bytesPerToken is the estimate for a service that counts nothing.
const bytesPerToken = 4

// An embeddingList is the service's answer. The SDK's own type can't read base64.
type embeddingList struct {
	Data  []embeddingItem `json:"data"`
	Error json.RawMessage `json:"error"`
	Usage struct {
		Prompt int32 `json:"prompt_tokens"`
		Total  int32 `json:"total_tokens"`
	} `json:"usage"`
}

type embeddingItem struct {
	Index     int        `json:"index"`
	Embedding wireVector `json:"embedding"`
}

// A wireVector reads both encodings, since some services ignore which was asked for.
type wireVector []float32

func (v *wireVector) UnmarshalJSON(text []byte) (err error) {
	if text[0] != '"' {
		return json.Unmarshal(text, (*[]float32)(v))
	}
	var data []byte
	if err = json.Unmarshal(text, &data); err == nil {
		*v, err = vector.Parse(data)
	}
	return err
}

// request embeds one batch.
func (e *embedder) request(ctx context.Context, batch []string, floats bool) (Embeddings, *Error) {
	params := openai.EmbeddingNewParams{
		Model: e.model, Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: batch},
		EncodingFormat: openai.EmbeddingNewParamsEncodingFormatBase64,
	}
	if floats {
		params.EncodingFormat = "" // the default, and the field itself may be what is refused
	}
	timed, cancel := context.WithTimeout(ctx, e.stall)
	defer cancel()
	body, err := e.fetch(timed, params)
	switch known, ok := errors.AsType[*Error](err); {
	case err == nil:
		return e.parse(body, batch)
	case ctx.Err() != nil:
		return Embeddings{}, endedEarly(ctx)
	case ok:
		return Embeddings{}, known
	case timed.Err() != nil:
		return Embeddings{}, &Error{Message: fmt.Sprintf("%s gave no embeddings in %v (--stall-timeout)", e.where, e.stall), Temporary: true, Err: errStalled}
	}
	return Embeddings{}, e.transportError(err)
}

func (e *embedder) fetch(ctx context.Context, params openai.EmbeddingNewParams) ([]byte, error) {
	// openai.NewClient would add keys and headers from the environment.
	sdk := openai.Client{Options: append(slices.Clip(e.options), option.WithAPIKey(e.key), option.WithMiddleware(e.checkStatus))}
	var res *http.Response
	if err := sdk.Post(ctx, e.api.route, params, &res); err != nil {
		return nil, err
	}
	defer res.Body.Close()
	body, err := io.ReadAll(io.LimitReader(res.Body, maxReply+1))
	if len(body) > maxReply {
		return nil, tooLarge()
	}
	return body, err
}

func (e *embedder) parse(body []byte, batch []string) (Embeddings, *Error) {
	var list embeddingList
	switch err := json.Unmarshal(body, &list); {
	case err != nil:
		return Embeddings{}, e.notAnAPI("something unreadable")
	case list.Data == nil && list.Error != nil:
		return Embeddings{}, e.streamError(body)
	case len(list.Data) != len(batch):
		return Embeddings{}, e.notAnAPI(fmt.Sprintf("%d vectors for %d texts", len(list.Data), len(batch)))
	}

	// A stable sort leaves the order as it came where a service gives no index.
	slices.SortStableFunc(list.Data, func(a, b embeddingItem) int { return cmp.Compare(a.Index, b.Index) })
	numbered := list.Data[0].Index != 0 || list.Data[len(batch)-1].Index != 0
	got, estimate := Embeddings{Vectors: make([][]float32, len(batch))}, 0
	for i, item := range list.Data {
		if numbered && item.Index != i {
			return Embeddings{}, e.notAnAPI(fmt.Sprintf("no vector of index %d", i))
		}
		got.Vectors[i] = item.Embedding
		estimate += (len(batch[i]) + bytesPerToken - 1) / bytesPerToken
	}
	got.Tokens = cmp.Or(int(max(list.Usage.Prompt, list.Usage.Total, 0)), estimate)
	return got, nil
}
