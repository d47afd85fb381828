// Package sandbox owns the node's role on a Docker host: the containers, the
// sockets that lead into them, and their image.
//
// A program that runs agents needs only [Container] and [Network], to configure
// a local session, and perhaps [BuildImage]. The rest assembles Berth: a [Node]
// serves the sessions of its own process, and a [Host] those of a hosted service.
//
// Everything in a container is hostile, the runner included. The node makes,
// measures and removes a sandbox's folders, but never reads a file or follows a
// link in them.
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

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/sandbox/internal/relay"
)

// localPatience is how long a runner outlives a [Node].
const localPatience = 5 * time.Second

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
	launcher     *launcher
	installation string

	mu        sync.Mutex
	sandboxes map[protocol.SandboxID]supervised
}

// A supervised sandbox has gone closed once its end has been reported.
type supervised struct {
	*sandbox
	gone chan struct{}
}

// NewNode connects to Docker. The caller keeps main open until the node is closed.
func NewNode(ctx context.Context, main *nats.Conn, opts NodeOptions) (*Node, error) {
	l, err := newLauncher(ctx, main, opts.Runner, opts.Progress)
	if err != nil {
		return nil, err
	}
	n := &Node{launcher: l, installation: opts.Installation, sandboxes: map[protocol.SandboxID]supervised{}}
	l.background.Go(n.removeStrays)
	return n, nil
}

// Start starts a container, whose runner then greets the main bus as id. When
// the container ends, for any reason, the node publishes that on id.Gone. A
// container that the same session left behind is removed first.
func (n *Node) Start(ctx context.Context, id protocol.SandboxID, spec Spec) error {
	p, err := n.plan(id, spec)
	if err != nil {
		return err
	}
	launched, err := n.launcher.launch(ctx, p)
	if err != nil {
		return err
	}
	s := supervised{launched, make(chan struct{})}
	n.mu.Lock()
	n.sandboxes[id] = s
	n.launcher.background.Go(func() { n.supervise(id, s) })
	n.mu.Unlock()
	if spec.Project != nil {
		spec.Project.AwaitDownloads()
	}
	return nil
}

func (n *Node) plan(id protocol.SandboxID, spec Spec) (p plan, err error) {
	p = plan{
		id:       id,
		name:     containerName(spec.Session),
		labels:   map[string]string{labelSandbox: string(id), labelSession: spec.Session, labelInstallation: n.installation},
		dir:      spec.Dir,
		env:      map[string]string{},
		patience: localPatience,
		connect: func(r *relay.Relay) error {
			if spec.Egress != nil {
				if err := r.Route(spec.Egress.proxy); err != nil {
					return err
				}
			}
			return errors.Join(r.Bind(id), n.launcher.main.Flush())
		},
	}
	if spec.Egress != nil {
		p.ca = spec.Egress.proxy.CA()
	}
	if p.Container, err = spec.resolve(); err != nil {
		return p, err
	}
	workspace, owner, err := workspaceMounts(spec)
	if err != nil {
		return p, err
	}
	p.owner = owner
	if spec.Project != nil {
		err = spec.Project.addToolchain(&p)
	}
	if err == nil && spec.Project != nil && !spec.Bare {
		err = spec.Project.addFolders(&p, workspace)
	}
	p.mounts = append(p.mounts, workspace...)
	return p, err
}

// supervise waits for a sandbox to end, and reports that.
func (n *Node) supervise(id protocol.SandboxID, s supervised) {
	defer close(s.gone)
	<-s.exited
	n.mu.Lock()
	delete(n.sandboxes, id)
	n.mu.Unlock()
	_ = n.launcher.main.Publish(id.Gone(), []byte(s.reason())) // fails only when nobody is left to tell
}

// Stop kills a sandbox, and returns when its container is gone. Its files stay.
// An unknown id is no error.
func (n *Node) Stop(ctx context.Context, id protocol.SandboxID) error {
	n.mu.Lock()
	s, ok := n.sandboxes[id]
	n.mu.Unlock()
	if !ok {
		return nil
	}
	if err := n.launcher.docker.RemoveContainer(ctx, s.container); err != nil {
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
	return errors.Join(append(errs, n.launcher.close())...)
}

// removeStrays removes the containers of nodes that died between creating and
// starting them. Any other container of a dead node exits by itself. What fails
// here is tried again by the next node.
func (n *Node) removeStrays() {
	ids, _ := n.launcher.docker.NeverStarted(n.launcher.ctx, labelInstallation, n.installation, time.Now().Add(-2*dockerTimeout))
	for _, id := range ids {
		_ = n.launcher.docker.RemoveContainer(n.launcher.ctx, id)
	}
}
