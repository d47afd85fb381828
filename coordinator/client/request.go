package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

const (
	firstPause = 50 * time.Millisecond
	maxPause   = 2 * time.Second
	maxProblem = 64 * size.KiB
)

// A request is one call of a route, however often it is sent.
type request struct {
	method string
	path   string // escaped
	query  url.Values
	header http.Header
	once   bool

	// It has at most one of these bodies.
	json   any
	stored *io.SectionReader // can be sent again
	stream io.Reader
}

// route joins a path from its segments, and escapes each.
func route(segments ...string) string {
	var path strings.Builder
	for _, segment := range segments {
		path.WriteString("/" + url.PathEscape(segment))
	}
	return path.String()
}

// call sends a request whose answer is JSON.
func call[T any](ctx context.Context, c *Client, r request) (T, error) {
	var answer T
	var data []byte
	err := c.send(ctx, r, func(body io.ReadCloser) (err error) {
		defer body.Close()
		data, err = io.ReadAll(body)
		return err
	})
	if err != nil {
		return answer, err
	}
	if err := json.Unmarshal(data, &answer); err != nil {
		return answer, fmt.Errorf("%s does not answer as a Berth service does: %w", c.base, err)
	}
	return answer, nil
}

// do sends a request whose answer says nothing but its status.
func (c *Client) do(ctx context.Context, r request) error {
	return c.send(ctx, r, func(body io.ReadCloser) error {
		_, _ = io.CopyN(io.Discard, body, maxProblem) // Draining the body lets the connection be reused.
		return body.Close()
	})
}

// open sends a request, and returns its answer for the caller to read and close.
func (c *Client) open(ctx context.Context, r request) (answer io.ReadCloser, err error) {
	err = c.send(ctx, r, func(body io.ReadCloser) error {
		answer = body
		return nil
	})
	return answer, err
}

// send is the one place that decides on retries. It hands a good answer's body
// to take, which owns it, and whose error counts as the connection's.
func (c *Client) send(ctx context.Context, r request, take func(io.ReadCloser) error) error {
	if err := c.prepare(&r); err != nil {
		return err
	}
	var deadline time.Time
	var mayHaveLanded bool
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		err := c.attempt(ctx, r, take)
		status := Status(err)
		if err == nil || mayHaveLanded && r.method == http.MethodDelete && status == http.StatusNotFound {
			return nil
		}
		mayHaveLanded = mayHaveLanded || status != http.StatusTooManyRequests
		if deadline.IsZero() {
			deadline = time.Now().Add(c.retry)
		}
		asked, isTemporary := c.isTemporary(err)
		wait := max(asked, pause)
		if !isTemporary || r.once || r.stream != nil || ctx.Err() != nil || time.Until(deadline) < wait {
			return err
		}
		if stopped := sleep(ctx, wait); stopped != nil {
			return fmt.Errorf("%w, while waiting to try again after: %w", stopped, err)
		}
	}
}

// prepare builds the body and the idempotency key, which must be the same in every
// attempt.
func (c *Client) prepare(r *request) error {
	if r.header == nil {
		r.header = http.Header{}
	}
	if c.key != "" {
		r.header.Set("Authorization", "Bearer "+c.key)
	}
	if r.method == http.MethodPost && c.retry > 0 {
		r.header.Set("Idempotency-Key", rand.Text())
	}
	if r.json == nil {
		return nil
	}
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r.json); err != nil {
		return fmt.Errorf("encode the request: %w", err)
	}
	r.stored = io.NewSectionReader(bytes.NewReader(data.Bytes()), 0, int64(data.Len()))
	r.header.Set("Content-Type", "application/json")
	return nil
}

func (c *Client) attempt(ctx context.Context, r request, take func(io.ReadCloser) error) error {
	req, err := http.NewRequestWithContext(ctx, r.method, c.base+r.path, nil)
	if err != nil {
		return err
	}
	req.URL.RawQuery = r.query.Encode()
	maps.Copy(req.Header, r.header)
	if r.stream != nil {
		req.Body = io.NopCloser(r.stream)
	} else if r.stored != nil && r.stored.Size() > 0 {
		req.ContentLength = r.stored.Size()
		req.Body = io.NopCloser(io.NewSectionReader(r.stored, 0, req.ContentLength))
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return err
	}
	c.reached.Store(true)
	if resp.StatusCode >= http.StatusMultipleChoices {
		return refusal(resp)
	}
	return take(resp.Body)
}

// isTemporary reports whether err may go away by itself, and any wait that the
// service asked for.
func (c *Client) isTemporary(err error) (time.Duration, bool) {
	e, refused := errors.AsType[*Error](err)
	if !refused {
		op, ok := errors.AsType[*net.OpError](err)
		cut := ok && op.Op != "dial" || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		return 0, cut || c.reached.Load()
	}
	switch e.Status {
	case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return e.RetryAfter, true
	}
	return e.RetryAfter, e.Code == "rate_limited" || e.Code == "in_progress"
}

// refusal turns a response that is not a success into an error. It may come from a
// proxy, and not be a problem document.
func refusal(resp *http.Response) *Error {
	defer resp.Body.Close()
	var e Error
	if json.NewDecoder(io.LimitReader(resp.Body, maxProblem)).Decode(&e) != nil {
		e = Error{}
	}
	e.Status, e.Title, e.Detail = resp.StatusCode, http.StatusText(resp.StatusCode), plain.Text(e.Detail)
	if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 32); err == nil {
		e.RetryAfter = time.Duration(seconds) * time.Second
	}
	return &e
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
