// Package haul owns the node's part in snapshots: it moves chunks between a
// sandbox and the store. It looks into none, and trusts nothing that the sandbox
// says.
//
// A stored snapshot begins with a chunk of the node's own, which no sandbox sees.
package haul

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/snapshot"
	"github.com/berth/berth/internal/snapwire"
)

const (
	format = 1

	// defaultTimeout is how long a sandbox may take over one step.
	defaultTimeout = time.Minute

	// slowest is the bytes a second that a sandbox must move on the whole.
	slowest = size.MiB
)

// A label is the first chunk of a snapshot, as JSON.
type label struct {
	Format int `json:"format"`

	// Disk is a limit that the files were within.
	Disk int64 `json:"disk"`
}

// A Sandbox is where chunks come from, or go.
type Sandbox interface {
	// Summon returns a connection to a process that does op, and ends with it.
	Summon(ctx context.Context, op snapwire.Op) (net.Conn, error)
}

// A Hauler moves snapshots, any number at once.
type Hauler struct {
	Store *snapshot.Store

	// Timeout is how long a sandbox may be silent. The default is a minute.
	Timeout time.Duration
}

// A line is the connection to a sandbox. Its errors have a kind, and say who
// is to blame.
type line struct {
	ctx     context.Context
	conn    net.Conn
	frames  *snapwire.Conn
	hangUp  func()
	timeout time.Duration

	// credit is how much longer the node waits for the sandbox in all.
	credit time.Duration
}

// connect summons a process for files that are within disk bytes.
func (h Hauler) connect(ctx context.Context, sandbox Sandbox, op snapwire.Op, disk int64) (*line, error) {
	l := &line{ctx: ctx, timeout: h.Timeout}
	if l.timeout == 0 {
		l.timeout = defaultTimeout
	}
	l.credit = 2*l.timeout + time.Duration(min(disk/slowest, 1<<20))*time.Second

	waiting, cancel := context.WithTimeoutCause(ctx, l.timeout, os.ErrDeadlineExceeded)
	defer cancel()
	conn, err := sandbox.Summon(waiting, op)
	if err != nil {
		return nil, l.explain(err)
	}
	closeConn := sync.OnceFunc(func() { conn.Close() })
	stop := context.AfterFunc(ctx, closeConn)
	l.conn, l.frames, l.hangUp = conn, snapwire.New(conn), func() { stop(); closeConn() }
	return l, nil
}

// wait runs a step that the sandbox can hold up.
func (l *line) wait(step func() error) error {
	start := time.Now()
	defer func() { l.credit -= time.Since(start) }()
	_ = l.conn.SetDeadline(start.Add(min(l.timeout, l.credit))) // if it is closed, the step says so
	return step()
}

// send returns the sandbox's own complaint, if it has hung up with one.
func (l *line) send(kind snapwire.Kind, data []byte) error {
	err := l.wait(func() error { return l.frames.Send(kind, data) })
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		if _, _, complaint := l.receive(); complaint != nil {
			return complaint
		}
	}
	return l.explain(err)
}

func (l *line) receive() (kind snapwire.Kind, data []byte, err error) {
	err = l.wait(func() (err error) {
		kind, data, err = l.frames.Receive()
		return err
	})
	if err == nil && kind == snapwire.Failed {
		return 0, nil, fmt.Errorf("the sandbox says: %s", plain.Line(string(data)))
	}
	return kind, data, l.explain(err)
}

func (l *line) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case l.ctx.Err() != nil:
		return context.Cause(l.ctx)
	case errors.Is(err, snapwire.ErrMalformed):
		return fmt.Errorf("the sandbox broke the protocol: %w", err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fault.Unavailable.Errorf("the sandbox has stalled: it is overloaded, or its runner is not this version's")
	}
	return fault.Unavailable.Errorf("the sandbox's process ended early, as it does when it is killed or out of memory (%v)", err)
}
