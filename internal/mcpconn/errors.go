package mcpconn

import (
	"errors"
	"regexp"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// wholeURL captures a URL's scheme and host. Any other part may hold a key.
var wholeURL = regexp.MustCompile(`(?i)(https?://)(?:[^\s"/]*@)?([^\s"/?#]+)(?:\\.|[^\s"])*`)

// A RequestError is why a request got no result.
type RequestError struct{ cause error }

// Error returns the cause, with no more of a URL than its origin.
func (e *RequestError) Error() string { return wholeURL.ReplaceAllString(e.cause.Error(), "$1$2") }

// Brief returns the protocol's error, if there is one, and nothing of the
// server's address or its standard error.
func (e *RequestError) Brief() string {
	if refusal, ok := errors.AsType[*jsonrpc.Error](e.cause); ok {
		return "the request to the server failed: " + refusal.Message
	}
	return "the server gave no answer"
}
