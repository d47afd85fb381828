package sandbox

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/berth/berth/internal/control"
)

const (
	// refillDelay lets a session's first script run before Docker is busy again.
	refillDelay = 100 * time.Millisecond

	poolCheck = time.Second      // between looks for containers that have died
	poolRetry = 30 * time.Second // after a failed start
)

// A pool keeps containers that no session has used, each on an empty folder.
type pool struct {
	fleet *fleet
	size  int
	wake  chan struct{}

	stop    context.CancelFunc
	filling sync.WaitGroup

	mu    sync.Mutex
	usual control.Container
	warm  []*guest
}

func newPool(f *fleet, size int, usual control.Container) *pool {
	return &pool{fleet: f, size: size, usual: usual, wake: make(chan struct{}, 1), stop: func() {}}
}

// start fills the pool until ctx ends or it is closed.
func (p *pool) start(ctx context.Context) {
	ctx, p.stop = context.WithCancel(ctx)
	p.filling.Go(func() { p.fill(ctx) })
}

// take returns a live container like spec, or nil. It does no I/O.
func (p *pool) take(spec control.Container) *guest {
	defer nudge(p.wake)
	return p.pull(func(g *guest) bool { return g.fits(spec) })
}

// fits looks at the runner's socket, which closes before Docker reports a death.
func (g *guest) fits(spec control.Container) bool { return g.record.Spec == spec && g.relay.Present() }

// pull removes the first guest that matches from the pool, and returns it.
func (p *pool) pull(match func(*guest) bool) *guest {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.warm, match)
	if i < 0 {
		return nil
	}
	g := p.warm[i]
	p.warm = slices.Delete(p.warm, i, i+1)
	return g
}

// follow makes spec the one to pool.
func (p *pool) follow(spec control.Container) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.usual != spec {
		p.usual = spec
		nudge(p.wake)
	}
}

// count returns how many containers a usual session could take.
func (p *pool) count() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, g := range p.warm {
		if g.fits(p.usual) {
			n++
		}
	}
	return n
}

// fill keeps the pool full, one container at a time, until ctx ends.
func (p *pool) fill(ctx context.Context) {
	for {
		wait := poolCheck
		switch changed, err := p.step(ctx); {
		case ctx.Err() != nil:
			return
		case err != nil:
			p.fleet.log.Warn("the pool of containers can't be filled", "error", err)
			wait = poolRetry
		case changed:
			continue
		}
		if !pause(ctx, wait, p.wake) || !pause(ctx, refillDelay, nil) {
			return
		}
	}
}

// step removes a container that is dead or no longer usual, or adds one that is missing.
func (p *pool) step(ctx context.Context) (changed bool, err error) {
	if g := p.pull(func(g *guest) bool { return !g.fits(p.usual) }); g != nil {
		return true, p.fleet.discard(g)
	}
	p.mu.Lock()
	full, usual := len(p.warm) >= p.size, p.usual
	p.mu.Unlock()
	if full {
		return false, nil
	}
	g, err := p.fleet.startEmpty(ctx, usual)
	if err != nil {
		return false, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warm = append(p.warm, g)
	return true, nil
}

// close removes every container, and adds no more. It may be called twice.
func (p *pool) close() error {
	p.stop()
	p.filling.Wait()
	p.mu.Lock()
	warm := p.warm
	p.warm = nil
	p.mu.Unlock()
	errs := make([]error, len(warm))
	var removals sync.WaitGroup
	for i, g := range warm {
		removals.Go(func() { errs[i] = p.fleet.discard(g) })
	}
	removals.Wait()
	return errors.Join(errs...)
}
