package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/dispatch"
	"github.com/berth/berth/coordinator/internal/workcopy"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/sandbox"
	"github.com/berth/berth/sandbox/node"
)

var errNotCopy = errors.New("the session does not work on a copy (--copy)")

// IsCopy reports whether the session works on a copy of [Session.Dir].
func (s *Session) IsCopy() bool { return s.info.Copy }

// Diff writes a patch, for git apply, of what has changed in the copy since it
// was made or last applied. Files that Git ignores are left out. It writes
// nothing if nothing has changed, and fails if the patch is over 128 MiB.
func (s *Session) Diff(ctx context.Context, w io.Writer) error {
	if !s.IsCopy() {
		return errNotCopy
	}
	spec := node.Spec{Workspace: s.copier.folder.copyDir(), Container: s.copier.container}
	err := s.copier.run(ctx, spec, func(ctx context.Context, e coordinator.Executor) error {
		return workcopy.Diff(ctx, e, w)
	})
	if err != nil {
		return fmt.Errorf("make the diff: %w", err)
	}
	return nil
}

// SaveDiff stores the [Session.Diff] in the session's folder, in place of the
// last one, and returns the file's path.
func (s *Session) SaveDiff(ctx context.Context) (string, error) {
	if !s.IsCopy() {
		return "", errNotCopy
	}
	f := s.copier.folder
	file, err := os.CreateTemp(f.copyRoot(), "patch")
	if err != nil {
		return "", fmt.Errorf("save the diff: %w", err)
	}
	defer os.Remove(file.Name())
	if err := errors.Join(s.Diff(ctx, file), file.Close()); err != nil {
		return "", err
	}
	if err := os.Rename(file.Name(), f.patchFile()); err != nil {
		return "", fmt.Errorf("save the diff: %w", err)
	}
	return f.patchFile(), nil
}

// Apply applies a patch from [Session.Diff] to [Session.Dir], to all of its
// files or none, and never to .git. Later diffs leave out what it held.
func (s *Session) Apply(ctx context.Context, patch io.Reader) error {
	if !s.IsCopy() {
		return errNotCopy
	}
	spec := node.Spec{Workspace: s.info.Dir, Container: s.copier.container}
	spec.GitWrite = false
	err := s.copier.run(ctx, spec, func(ctx context.Context, e coordinator.Executor) error {
		return workcopy.Apply(ctx, e, patch)
	})
	if err != nil {
		return fmt.Errorf("apply the diff: %w", err)
	}
	return nil
}

// A copier runs the sandboxes that copy, diff and apply. They share no folder
// with the agent's but the copy, so it can neither reach the original through
// them nor change what a diff starts from.
type copier struct {
	conn      *nats.Conn
	node      *node.Node
	folder    folder
	project   *node.Project
	container sandbox.Container

	ctx    context.Context // ends with close
	cancel context.CancelFunc
	mu     sync.Mutex // held while a sandbox runs
}

func newCopier(conn *nats.Conn, n *node.Node, f folder, project *node.Project, container sandbox.Container) *copier {
	c := &copier{conn: conn, node: n, folder: f, project: project, container: container}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// create copies original. The copy gets its name only when it is whole.
func (c *copier) create(ctx context.Context, original string) error {
	partial := c.folder.copyDir() + ".partial"
	// Under the session's own name, the container is removed with the session.
	spec := node.Spec{Session: c.folder.id(), Workspace: partial, Original: original, Container: c.container}
	err := c.run(ctx, spec, func(ctx context.Context, e coordinator.Executor) error {
		return workcopy.Make(ctx, e, node.OriginalDir)
	})
	if err == nil {
		err = os.Rename(partial, c.folder.copyDir())
	}
	if err != nil {
		return fmt.Errorf("copy %s: %w", original, err)
	}
	return nil
}

// check fails unless there is a whole copy.
func (c *copier) check() error {
	if _, err := os.Lstat(c.folder.copyDir()); err != nil {
		return fmt.Errorf("the copy of session %s was never finished, or is gone (%w): start again with --copy", c.folder.id(), err)
	}
	return nil
}

// run gives work a fresh sandbox, with none of the session's settings or limits on scripts.
func (c *copier) run(ctx context.Context, spec node.Spec, work func(context.Context, coordinator.Executor) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return ErrClosed
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.ctx, func() { cancel(ErrClosed) })()

	spec.Session, spec.Dir = cmp.Or(spec.Session, c.folder.id()+"-copy"), filepath.Join(c.folder.copyRoot(), "sandbox")
	spec.Project, spec.Bare = c.project, true
	executor := dispatch.New(c.conn, sessionNode{c.node, spec}, protocol.Settings{Shell: []string{"sh"}})
	return errors.Join(work(ctx, executor), executor.Close())
}

// close stops the work in progress, and waits for it.
func (c *copier) close() error {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	return nil
}
