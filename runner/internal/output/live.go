package output

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

const (
	// liveInterval is how long output waits for more to share its message.
	liveInterval = 30 * time.Millisecond
	liveBatch    = 64 * size.KiB
)

// Live streams one job's output as plain text, in batches, up to a limit.
type Live struct {
	limit int64
	send  func(text string)

	mu      sync.Mutex
	taken   int64
	stopped bool
	batch   strings.Builder
	timer   *time.Timer
}

// NewLive returns a stream that passes each batch to send, in order.
func NewLive(limit int64, send func(text string)) *Live {
	return &Live{limit: limit, send: send}
}

// Source returns a writer for one of the job's concurrent streams of bytes.
func (l *Live) Source() io.Writer { return &source{live: l} }

type source struct {
	live *Live
	text plain.Stream
}

func (s *source) Write(p []byte) (int, error) {
	l := s.live
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return len(p), nil
	}
	room := l.limit - l.taken
	l.taken += int64(len(p))
	l.batch.WriteString(s.text.Write(p[:min(int64(len(p)), room)]))
	if l.taken > l.limit {
		l.stopped = true
		fmt.Fprintf(&l.batch, "\n[Live output stops at %s (--live-limit).]\n", size.Format(l.limit))
	}
	switch {
	case l.batch.Len() >= liveBatch:
		l.send(l.take())
	case l.timer == nil:
		l.timer = time.AfterFunc(liveInterval, l.flush)
	}
	return len(p), nil
}

func (l *Live) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if text := l.take(); text != "" {
		l.send(text)
	}
}

// Close ends the stream, and returns what has not been sent.
func (l *Live) Close() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = true
	return l.take()
}

func (l *Live) take() string {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
	text := l.batch.String()
	l.batch.Reset()
	return text
}
