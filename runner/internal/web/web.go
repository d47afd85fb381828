// Package web owns the HTTP requests that scripts make, all through the gateway.
package web

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/runner/internal/gateway"
)

const (
	maxRedirects = 20
	maxHeaders   = 256 * size.KiB
	maxQuoted    = 1000
)

// A Client makes requests within a job's limits. It is safe for concurrent use.
type Client struct {
	transport *http.Transport
	maxBody   int64
	timeout   time.Duration
}

// NewClient returns a client that trusts the certificates in the file roots, or
// the image's if there is no such file.
func NewClient(limits bus.Limits, roots string) *Client {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if pem, err := os.ReadFile(roots); err == nil {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(pem)
	}
	return &Client{
		maxBody: limits.Read, timeout: min(limits.CommandTime, limits.MaxCommandTime),
		transport: &http.Transport{
			Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: gateway.Address}),
			OnProxyConnectResponse: func(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
				return refusal(resp)
			},
			TLSClientConfig:        config,
			MaxResponseHeaderBytes: maxHeaders,
			DisableKeepAlives:      true, // no connection outlives its job
		},
	}
}

// A Response is a server's whole answer.
type Response struct {
	Status     int         `json:"status"`
	StatusText string      `json:"statusText"`
	URL        string      `json:"url"` // after redirects
	Redirected bool        `json:"redirected"`
	Header     http.Header `json:"headers"`
	Body       []byte      `json:"-"` // decompressed
}

// Fetch makes a request. Any status is a response, but the proxy's refusal is an error.
func (c *Client) Fetch(ctx context.Context, args helper.FetchArgs) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	resp, err := c.fetch(ctx, args)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return Response{}, fmt.Errorf("the request timed out after %s (--command-timeout); use curl in bash, with a larger timeoutMs", c.timeout)
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // the script knows its URL
	}
	return resp, err
}

func (c *Client) fetch(ctx context.Context, args helper.FetchArgs) (Response, error) {
	req, err := newRequest(ctx, args)
	if err != nil {
		return Response{}, err
	}
	client := http.Client{Transport: c.transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		return checkRedirect(args.Redirect, next, via)
	}}
	resp, err := client.Do(req)
	if err != nil {
		return Response{}, err
	}
	defer resp.Body.Close()
	if err := refusal(resp); err != nil {
		return Response{}, err
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, c.maxBody+1))
	if err != nil {
		return Response{}, fmt.Errorf("read the response: %w", err)
	}
	if int64(len(body)) > c.maxBody {
		return Response{}, fmt.Errorf("the response is over %s (--read-limit); save it to a file with curl in bash", size.Format(c.maxBody))
	}
	final := *resp.Request.URL
	final.Fragment = ""
	_, statusText, _ := strings.Cut(resp.Status, " ")
	return Response{
		Status: resp.StatusCode, StatusText: statusText, Header: resp.Header, Body: body,
		URL: final.String(), Redirected: resp.Request.Response != nil,
	}, nil
}

func newRequest(ctx context.Context, args helper.FetchArgs) (*http.Request, error) {
	if u, err := url.Parse(args.URL); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, fmt.Errorf("%.200q is not an http:// or https:// URL", args.URL)
	}
	body := append([]byte(args.Body), args.BinaryBody...)
	req, err := http.NewRequestWithContext(ctx, args.Method, args.URL, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "*/*")
	req.Header.Set("User-Agent", "berth")
	for name, value := range args.Headers {
		req.Header.Set(name, value)
	}
	req.Header.Del("Accept-Encoding") // the transport decodes only what it asks for itself
	return req, nil
}

func checkRedirect(mode helper.Redirect, next *http.Request, via []*http.Request) error {
	switch cmp.Or(mode, helper.FollowRedirect) {
	case helper.ManualRedirect:
		return http.ErrUseLastResponse
	case helper.RefuseRedirect:
		return fmt.Errorf(`the server redirects to %.200q, and redirect is "error"`, next.URL)
	case helper.FollowRedirect:
	}
	if len(via) > maxRedirects {
		return fmt.Errorf("there are more than %d redirects", maxRedirects)
	}
	// net/http would keep credentials for another port, scheme or subdomain.
	for _, earlier := range via {
		if earlier.URL.Scheme != next.URL.Scheme || earlier.URL.Host != next.URL.Host {
			next.Header.Del("Authorization")
			next.Header.Del("Cookie")
		}
	}
	if via[0].Referer() == "" {
		next.Header.Del("Referer")
	}
	return nil
}

func refusal(resp *http.Response) error {
	if line := resp.Header.Get(protocol.RefusalHeader); line != "" {
		return errors.New(quote(line))
	}
	return nil
}

// quote makes a server's text fit for an error.
func quote(text string) string { return plain.Line(plain.Head(text, maxQuoted)) }
