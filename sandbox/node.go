// Package sandbox owns the node's role on a Docker host: the containers, the
// sockets that lead into them, and their image.
//
// Everything in a container is hostile, the runner included. The node makes and
// removes a sandbox's folders, but never reads a file or follows a link in them.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/sandbox/internal/docker"
)

// Labels on every container.
const (
	labelSandbox      = "berth.sandbox"
	labelSession      = "berth.session"
	labelInstallation = "berth.installation"
)

const (
	// patience is how long a runner outlives its node.
	patience = 5 * time.Second

	exitKilled = 128 + 9

	// dockerTimeout bounds a step that must not be cancelled halfway.
	dockerTimeout = time.Minute
)

// NodeOptions configure a [Node].
type NodeOptions struct {
	// Installation tells this node's containers from other users' on the host.
	Installation string

	// Runner is the path of the runner's binary. By default it is
	// $BERTH_RUNNER, or is found beside this program, or on PATH.
	Runner string

	// Progress, unless nil, is told when the default image has to be built.
	Progress io.Writer
}

// A Node runs sandboxes, and relays between each and the main bus. It is safe
// for concurrent use.
type Node struct {
	opts   NodeOptions
	main   *nats.Conn
	docker *docker.Client
	gate   *embedded.Gate

	stop       context.CancelFunc
	ctx        context.Context // ends with Close
	background sync.WaitGroup

	mu        sync.Mutex
	sandboxes map[bus.SandboxID]*sandbox
}

// NewNode connects to Docker. The caller keeps main open until the node is closed.
func NewNode(ctx context.Context, main *nats.Conn, opts NodeOptions) (*Node, error) {
	var err error
	if opts.Runner, err = findRunner(opts.Runner); err != nil {
		return nil, err
	}
	if opts.Progress == nil {
		opts.Progress = io.Discard
	}
	n := &Node{opts: opts, main: main, sandboxes: map[bus.SandboxID]*sandbox{}}
	if n.docker, err = docker.Connect(ctx); err != nil {
		return nil, err
	}
	if n.gate, err = embedded.OpenGate(); err != nil {
		return nil, errors.Join(err, n.docker.Close())
	}
	n.ctx, n.stop = context.WithCancel(context.WithoutCancel(ctx))
	n.background.Go(n.removeStrays)
	return n, nil
}

// Start starts a container, whose runner then greets the main bus as id. When
// the container ends, for any reason, the node publishes that on id.Gone. A
// container that the same session left behind is removed first.
func (n *Node) Start(ctx context.Context, id bus.SandboxID, spec Spec) error {
	s, err := n.launch(ctx, id, spec)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sandboxes[id] = s
	n.background.Go(func() { n.supervise(id, s) })
	return nil
}

// supervise waits for a sandbox to end, and reports that.
func (n *Node) supervise(id bus.SandboxID, s *sandbox) {
	defer close(s.gone)
	code, err := s.wait()
	reason := fmt.Sprintf("its container exited with code %d", code)
	if code == exitKilled {
		reason += ", as it does when it is killed or out of memory (--memory)"
	} else if err != nil {
		reason = fmt.Sprintf("Docker lost track of its container: %v", err)
	}
	s.relay.close()
	n.mu.Lock()
	delete(n.sandboxes, id)
	n.mu.Unlock()
	_ = n.main.Publish(id.Gone(), []byte(reason)) // fails only when nobody is left to tell
}

// Stop kills a sandbox, and returns when its container is gone. Its files stay.
// An unknown id is no error.
func (n *Node) Stop(ctx context.Context, id bus.SandboxID) error {
	n.mu.Lock()
	s := n.sandboxes[id]
	n.mu.Unlock()
	if s == nil {
		return nil
	}
	if err := n.docker.RemoveContainer(ctx, s.container); err != nil {
		return err
	}
	select {
	case <-s.gone:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("stop sandbox %s: %w", id, ctx.Err())
	}
}

// Close stops every sandbox. It may be called twice, but not during a Start.
func (n *Node) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), dockerTimeout)
	defer cancel()
	n.mu.Lock()
	ids := slices.Collect(maps.Keys(n.sandboxes))
	n.mu.Unlock()

	var errs []error
	for _, id := range ids {
		errs = append(errs, n.Stop(ctx, id))
	}
	n.stop()
	n.background.Wait()
	n.gate.Close()
	return errors.Join(append(errs, n.docker.Close())...)
}

// removeStrays removes the containers of nodes that died between creating and
// starting them. Any other container of a dead node exits by itself. What fails
// here is tried again by the next node.
func (n *Node) removeStrays() {
	ids, _ := n.docker.NeverStarted(n.ctx, labelInstallation, n.opts.Installation, time.Now().Add(-2*dockerTimeout))
	for _, id := range ids {
		_ = n.docker.RemoveContainer(n.ctx, id)
	}
}
