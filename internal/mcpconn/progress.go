package mcpconn

import (
	"context"
	"fmt"
	"strconv"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth/berth/internal/plain"
)

const maxProgressLine = 1000

// listeners routes progress notifications to calls. The zero value is ready to use.
type listeners struct {
	mu      sync.Mutex // held while a listener runs, so none runs after its removal
	last    int
	byToken map[string]func(line string)
}

func (l *listeners) add(listener func(line string)) (token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byToken == nil {
		l.byToken = map[string]func(string){}
	}
	l.last++
	token = strconv.Itoa(l.last)
	l.byToken[token] = listener
	return token
}

func (l *listeners) remove(token string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byToken, token)
}

func (l *listeners) notify(_ context.Context, req *mcp.ProgressNotificationClientRequest) {
	if req.Params == nil {
		return
	}
	token, _ := req.Params.ProgressToken.(string)
	l.mu.Lock()
	defer l.mu.Unlock()
	if listener := l.byToken[token]; listener != nil {
		listener(progressLine(req.Params) + "\n")
	}
}

func progressLine(p *mcp.ProgressNotificationParams) string {
	switch {
	case p.Message != "":
		return plain.Line(plain.Head(p.Message, maxProgressLine))
	case p.Total > 0:
		return fmt.Sprintf("%g of %g", p.Progress, p.Total)
	}
	return fmt.Sprintf("%g done", p.Progress)
}
