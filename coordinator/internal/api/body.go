package api

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

// A body is a request's, read under a deadline that moves with progress. Its
// errors say what the client did wrong.
type body struct {
	source   io.Reader
	conn     *http.ResponseController
	patience time.Duration
	declared int64 // or -1
	limit    int64
	read     int64
	ended    bool
	failure  error

	// charge, unless it is nil, may refuse bytes that will be kept in memory.
	charge func(n int64) error
}

func newBody(r *http.Request, conn *http.ResponseController, patience time.Duration) *body {
	return &body{source: r.Body, conn: conn, patience: patience, declared: r.ContentLength, limit: math.MaxInt64, ended: r.ContentLength == 0}
}

// bound sets the limit, and fails at once if the request says that it is larger.
func (b *body) bound(limit int64) error {
	if b.limit = limit; b.declared > limit {
		return b.tooLarge()
	}
	return nil
}

func (b *body) tooLarge() error {
	return fault.TooLarge.Errorf("the request's body is larger than this route's limit of %s", size.Format(b.limit))
}

func (b *body) unread() bool { return !b.ended }

func (b *body) Read(p []byte) (int, error) {
	if b.failure != nil {
		return 0, b.failure
	} else if b.ended {
		return 0, io.EOF
	}
	n, err := b.next(p)
	if err != io.EOF { //nolint:errorlint // a reader never wraps it
		b.failure = err
	}
	return n, err
}

func (b *body) next(p []byte) (int, error) {
	_ = b.conn.SetReadDeadline(time.Now().Add(b.patience)) // fails only on a closed connection
	n, err := b.source.Read(p)
	b.ended = err == io.EOF
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return 0, newProblem(http.StatusRequestTimeout, fmt.Sprintf("no more of the request's body came for %s", b.patience))
	case err != nil && !b.ended:
		return 0, newProblem(http.StatusBadRequest, "the request's body was cut short")
	}
	_ = b.conn.SetReadDeadline(time.Time{})
	if b.read += int64(n); b.read > b.limit {
		return 0, b.tooLarge()
	}
	if b.charge != nil {
		if err := b.charge(int64(n)); err != nil {
			return 0, err
		}
	}
	return n, err
}

// Close leaves the closing to the server.
func (b *body) Close() error { return nil }

// readJSON returns a body as UTF-8 without a byte order mark, and an empty one
// as an empty object.
func readJSON(body io.Reader) ([]byte, error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	if len(data) > 0 && data[0] >= utf8.RuneSelf {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	// Package json would quietly replace what is not valid.
	if err != nil || !utf8.Valid(data) {
		return nil, fault.Invalid.Errorf("the request's body is not valid UTF-8, as JSON must be")
	}
	if len(bytes.TrimSpace(data)) == 0 {
		return []byte("{}"), nil
	}
	return data, nil
}
