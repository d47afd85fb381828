package mcphttp

import (
	"context"
	"sync"
)

// A callKey names a call by its client and its JSON-RPC id.
type callKey struct {
	target
	id string
}

// calls are those whose requests this process has open. Most clients cancel one
// by closing its request; this serves those that only send a notification.
type calls struct {
	open sync.Map // callKey to *context.CancelFunc
}

// add makes a call cancellable until remove is called. Clients with no session
// id can't be told apart, so they have to close the request.
func (c *calls) add(key callKey, cancel context.CancelFunc) (remove func()) {
	if key.token != "" {
		c.open.Store(key, &cancel)
	}
	return func() { c.open.CompareAndDelete(key, &cancel) }
}

func (c *calls) cancel(key callKey) {
	if cancel, ok := c.open.Load(key); ok {
		(*cancel.(*context.CancelFunc))()
	}
}
