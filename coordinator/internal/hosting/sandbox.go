package hosting

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/dispatch"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/protocol"
)

const (
	nodeWasLost = "its node was lost"
	notRunLost  = "[Not run: the sandbox's machine was lost, and the files are not as this script expects.]\n"
)

// A sandbox is an owner's [coordinator.Executor]. It gets a container when it
// first needs one.
type sandbox struct {
	owner   *session
	started atomic.Bool
	terms   atomic.Pointer[terms] // of the last attachment

	mu       sync.Mutex
	executor atomic.Pointer[dispatch.Executor] // read without mu, whose holder may wait for a poll
	spec     control.Spec                      // when the executor was made
	detached bool
}

// Execute implements [coordinator.Executor].
func (b *sandbox) Execute(ctx context.Context, job coordinator.Job) (coordinator.Result, error) {
	h := b.owner
	return b.persist(ctx, func() (coordinator.Result, error) {
		if _, refusal, _ := h.spec(); refusal != nil {
			return coordinator.Result{}, refusal
		}
		executor, err := b.forJob(ctx)
		if err != nil {
			return coordinator.Result{}, err
		}
		// Getting a container may find the node lost. Berth's own scripts have no id.
		return executor.ExecuteIf(ctx, job, func() error {
			if job.ID != "" && h.untoldLoss() != nil {
				return errLost
			}
			return nil
		})
	})
}

// Adopt is [dispatch.Executor.Adopt], whatever the tenant is allowed by now.
func (b *sandbox) Adopt(ctx context.Context, job coordinator.Job) (coordinator.Result, error) {
	return b.persist(ctx, func() (coordinator.Result, error) {
		executor, err := b.forJob(ctx)
		if err != nil {
			return coordinator.Result{}, err
		}
		return executor.Adopt(ctx, job)
	})
}

// persist repeats an attempt at a job. An error would fail the task, so a node
// that goes away before the job is sent is waited for, or replaced.
func (b *sandbox) persist(ctx context.Context, attempt func() (coordinator.Result, error)) (coordinator.Result, error) {
	h := b.owner
	for deadline := time.Now().Add(h.service.config.NodeTimeout + nodePatience); ; {
		result, err := attempt()
		if errors.Is(err, errLost) {
			return coordinator.Result{Status: coordinator.StatusInterrupted, Output: notRunLost}, nil
		}
		if !errors.Is(err, fault.Unavailable) || h.nodeHeard() || time.Now().After(deadline) || sleep(ctx, nodeRetry) != nil {
			return result, err
		}
	}
}

// forJob returns the executor, once a task that has left a node has another.
func (b *sandbox) forJob(ctx context.Context) (*dispatch.Executor, error) {
	if r, _ := b.owner.record(); r.Running && r.Node == "" {
		b.owner.awaitSandbox(ctx)
	}
	return b.current()
}

func (b *sandbox) step(ctx context.Context, step protocol.Transfer) (protocol.Transferred, error) {
	executor, err := b.current()
	if err != nil {
		return protocol.Transferred{}, err
	}
	return executor.Step(ctx, step)
}

// start returns when a container is ready, under the tenant's settings of this
// moment. The caller holds the session's turn.
func (b *sandbox) start(ctx context.Context) error {
	spec, refusal, err := b.owner.spec()
	if err := cmp.Or(err, refusal); err != nil {
		return err
	} else if !b.attached() && len(b.owner.service.roster.Nodes()) == 0 {
		return errNoNode
	}
	b.mu.Lock()
	old, oldSpec := b.executor.Load(), b.spec
	outdated := old != nil && !reflect.DeepEqual(spec, oldSpec)
	if outdated {
		b.executor.Store(nil)
	}
	b.mu.Unlock()
	// Rules change when a container is attached again, but its environment doesn't.
	if outdated && slices.Equal(spec.Secrets, oldSpec.Secrets) {
		old.Detach()
	} else if outdated {
		if err := old.Close(); err != nil {
			return err
		}
	}

	executor, err := b.current()
	if err == nil {
		err = executor.Start(ctx)
	}
	b.started.Store(err == nil)
	return err
}

// attached reports whether the last start succeeded.
func (b *sandbox) attached() bool { return b.started.Load() }

func (b *sandbox) current() (*dispatch.Executor, error) {
	h := b.owner
	if err := b.dropIfLost(); err != nil {
		return nil, err
	}
	if r, _ := h.record(); r.Made { // or else another node can take the session
		if err := h.service.roster.CheckProtocol(r.Node); err != nil {
			return nil, err
		}
	}
	b.mu.Lock() // waits out a reset
	executor := b.executor.Load()
	b.mu.Unlock()
	if executor != nil {
		return executor, nil
	}
	spec, _, err := h.spec()
	if err != nil {
		return nil, err
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.detached {
		return nil, errMoved
	} else if b.executor.Load() == nil {
		config := h.service.config
		b.executor.Store(dispatch.New(config.Conn, placement{h}, config.Settings))
		b.spec = spec
	}
	return b.executor.Load(), nil
}

// dropIfLost gives up a sandbox whose node is lost.
func (b *sandbox) dropIfLost() error {
	h := b.owner
	r, _ := h.record()
	if !h.service.nodeLost(r.Node) {
		return nil
	}
	return h.abandon(r.Copy)
}

// forsake ends the attachment, if it is to this copy.
func (b *sandbox) forsake(copyID string) {
	if t, executor := b.terms.Load(), b.executor.Load(); t != nil && t.copyID == copyID && executor != nil {
		b.started.Store(false)
		executor.Forsake(t.sandbox, nodeWasLost)
	}
}

// copyID returns the copy of the last attachment, of which there must have been one.
func (b *sandbox) copyID() string { return b.terms.Load().copyID }

// reset lets go of the container, and leaves it running. The next use attaches again.
func (b *sandbox) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.started.Store(false)
	if executor := b.executor.Swap(nil); executor != nil {
		executor.Detach()
	}
}

// detach is a reset for good.
func (b *sandbox) detach() {
	b.mu.Lock()
	b.detached = true
	b.mu.Unlock()
	b.reset()
}

// stopContainer detaches, and removes the container, whichever owner started it.
func (b *sandbox) stopContainer(ctx context.Context) error {
	b.detach()
	return placement{b.owner}.Stop(ctx, "")
}
