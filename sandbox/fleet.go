package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/sandbox/internal/disk"
	"github.com/berth/berth/sandbox/internal/docker"
	"github.com/berth/berth/sandbox/internal/egress"
	"github.com/berth/berth/sandbox/internal/state"
)

const (
	// hostedPatience is how long a runner outlives a [Host].
	hostedPatience = 10 * time.Minute

	// greetingTimeout is how long a new runner may take to connect.
	greetingTimeout = 30 * time.Second

	// hostedUID is who commands run as when the node is root. Neither Debian nor
	// systemd gives it to an account.
	hostedUID = 60600
)

// A guest is a [Host]'s container, in the pool or with a copy.
type guest struct {
	*sandbox
	record    state.Container
	folder    string
	authority *egress.Authority

	// evicted is why the node is removing it, if it is.
	evicted atomic.Pointer[string]
}

// A fleet starts and removes a [Host]'s containers and folders, and knows which
// of them are wanted.
type fleet struct {
	*launcher
	dir    *state.Dir
	log    *slog.Logger
	starts chan struct{} // bounds the containers that are starting

	mu     sync.Mutex
	wanted map[protocol.SandboxID]bool // from before a container is created
	litter map[string]bool             // folders that are still to be removed
}

func newFleet(l *launcher, dir *state.Dir, log *slog.Logger) *fleet {
	return &fleet{
		launcher: l, dir: dir, log: log, starts: make(chan struct{}, min(2*runtime.NumCPU(), 16)),
		wanted: map[protocol.SandboxID]bool{}, litter: map[string]bool{},
	}
}

// startEmpty is start on a new folder, which a failure doesn't leave behind.
func (f *fleet) startEmpty(ctx context.Context, spec control.Container) (*guest, error) {
	folder := id.New()
	g, err := f.start(ctx, spec, folder)
	if err != nil {
		return nil, errors.Join(err, f.removeFolder(f.ctx, folder))
	}
	return g, nil
}

// start returns a container whose runner is listening, or leaves none behind.
func (f *fleet) start(ctx context.Context, spec control.Container, folder string) (_ *guest, err error) {
	defer func() {
		if docker.Rejected(err) {
			err = fault.Invalid.Errorf("%v", err)
		}
	}()
	// A build takes minutes, so it must not hold up the starts of other images.
	found, err := f.docker.HasImage(ctx, spec.Image)
	if err == nil && !found {
		err = f.obtainImage(ctx, spec.Image)
	}
	if err != nil {
		return nil, err
	}
	select {
	case f.starts <- struct{}{}:
		defer func() { <-f.starts }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	g := &guest{folder: folder, record: state.Container{Spec: spec, Gate: protocol.SandboxID(id.New())}}
	p, err := f.plan(g)
	if err != nil {
		return nil, err
	}
	f.want(g)
	if g.sandbox, err = f.launch(ctx, p); err != nil {
		f.forget(g)
		return nil, err
	}
	if err := g.awaitRunner(ctx, greetingTimeout); err != nil {
		return nil, errors.Join(err, f.remove(g))
	}
	g.record.Pin = g.relay.Pin()
	return g, nil
}

// plan gives g its authority and its workspace. Nothing in it is of a session.
func (f *fleet) plan(g *guest) (p plan, err error) {
	if g.record.Authority, err = egress.NewAuthority(); err != nil {
		return p, err
	}
	if g.authority, err = egress.ParseAuthority(g.record.Authority); err != nil {
		return p, err
	}
	owner := user{os.Geteuid(), os.Getegid()}
	if owner.uid == 0 {
		owner = user{hostedUID, hostedUID}
	}
	dir, gate := f.dir.Folder(g.folder), string(g.record.Gate)
	workspace := filepath.Join(dir, "workspace")
	if err := errors.Join(os.MkdirAll(dir, 0o700), makeFolder(workspace, owner)); err != nil {
		return p, fmt.Errorf("prepare the workspace: %w", err)
	}
	return plan{
		id:        g.record.Gate,
		name:      containerName(gate),
		labels:    map[string]string{labelSandbox: gate, labelNode: f.dir.Node()},
		Container: containerFrom(g.record.Spec),
		dir:       dir,
		owner:     owner,
		mounts:    []docker.Mount{{Source: workspace, Target: protocol.WorkspaceDir}},
		patience:  hostedPatience,
	}, nil
}

// adopt reopens the socket of a container that an earlier run started.
func (f *fleet) adopt(container string, r state.Record) (g *guest, err error) {
	g = &guest{record: r.Container, folder: r.Folder}
	if g.authority, err = egress.ParseAuthority(r.Container.Authority); err != nil {
		return nil, err
	}
	if g.sandbox, err = f.watch(container, r.Container.Gate, f.dir.Folder(r.Folder), r.Container.Pin); err != nil {
		return nil, err
	}
	f.want(g)
	return g, nil
}

func (g *guest) awaitRunner(ctx context.Context, timeout time.Duration) error {
	select {
	case <-g.relay.Greeted():
		return nil
	case <-g.exited:
		return fault.Invalid.Errorf("the sandbox did not start, as %s: check --image, --memory and that the runner is this version's", g.reason())
	case <-time.After(timeout):
		return fmt.Errorf("the sandbox's runner did not answer within %s: Docker must run on the node's machine, and the runner must be this version's", timeout)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *fleet) want(g *guest) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wanted[g.record.Gate] = true
}

// forget leaves whatever remains of g's container to the next sweep.
func (f *fleet) forget(g *guest) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.wanted, g.record.Gate)
}

// remove kills g, and returns when it is gone. Its files stay.
func (f *fleet) remove(g *guest) error {
	f.forget(g)
	return f.removeContainer(g.container)
}

func (f *fleet) removeContainer(container string) error {
	ctx, cancel := context.WithTimeout(f.ctx, dockerTimeout)
	defer cancel()
	return f.docker.RemoveContainer(ctx, container)
}

// discard removes a guest that no copy has, and its files.
func (f *fleet) discard(g *guest) error {
	return errors.Join(f.remove(g), f.removeFolder(f.ctx, g.folder))
}

// removeFolder leaves what it can't remove to the next sweep.
func (f *fleet) removeFolder(ctx context.Context, folder string) error {
	err := disk.Remove(ctx, f.dir.Folder(folder))
	if err != nil {
		f.abandon(folder)
	}
	return err
}

// abandon leaves a folder to the next sweep.
func (f *fleet) abandon(folder string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.litter[folder] = true
}

// sweepContainers removes this node's containers that are not wanted.
func (f *fleet) sweepContainers(ctx context.Context) error {
	listed, err := f.docker.Labelled(ctx, labelNode, f.dir.Node())
	if err != nil {
		return err
	}
	f.mu.Lock()
	strays := slices.DeleteFunc(listed, func(c docker.Listed) bool { return f.wanted[protocol.SandboxID(c.Labels[labelSandbox])] })
	f.mu.Unlock()
	var removals errgroup.Group
	removals.SetLimit(cap(f.starts))
	for _, stray := range strays {
		removals.Go(func() error { return f.docker.RemoveContainer(ctx, stray.ID) })
	}
	return removals.Wait()
}

func (f *fleet) sweepFolders(ctx context.Context) (err error) {
	f.mu.Lock()
	folders := slices.Collect(maps.Keys(f.litter))
	clear(f.litter)
	f.mu.Unlock()
	for _, folder := range folders {
		err = errors.Join(err, f.removeFolder(ctx, folder))
	}
	return err
}
