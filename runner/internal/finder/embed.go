package finder

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/runner/internal/ipc"
)

// An embedder asks the coordinator, by way of the runner.
type embedder struct{ conn *ipc.Conn }

// Embed is never cancelled: to stop a search, the runner kills the process.
func (e embedder) Embed(_ context.Context, texts []string) (model string, vectors [][]float32, err error) {
	args, err := json.Marshal([]helper.EmbedArgs{{Texts: texts}})
	if err != nil {
		return "", nil, err
	}
	value, err := e.call(ipc.Call{Helper: helper.Embed.Name, Args: args})
	if err != nil {
		return "", nil, err
	}
	var got helper.Embeddings
	if err := json.Unmarshal(value, &got); err != nil {
		return "", nil, fmt.Errorf("decode the coordinator's answer: %w", err)
	}
	for _, v := range got.Vectors {
		vectors = append(vectors, v)
	}
	return got.Model, vectors, nil
}

func (e embedder) call(call ipc.Call) (json.RawMessage, error) {
	if err := e.conn.Send(ipc.Message{Call: &call}); err != nil {
		return nil, fmt.Errorf("call the runner: %w", err)
	}
	switch m, err := e.conn.Receive(); {
	case err != nil:
		return nil, fmt.Errorf("wait for the runner: %w", err)
	case m.Reply == nil:
		return nil, errors.New("the runner answered with something else")
	case m.Reply.Error != "":
		return nil, errors.New(m.Reply.Error)
	default:
		return m.Reply.Value, nil
	}
}
