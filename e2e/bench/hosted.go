package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/coordinator/client"
)

const bashTrue = `await bash("true")`

// execute times a command through the API, with its two events synced.
func (b *bench) execute(ctx context.Context, s *service) error {
	t, err := s.tenant(ctx, "bench")
	if err != nil {
		return err
	}
	retrying, err := client.New(s.url, t.key)
	if err != nil {
		return err
	}
	session, err := t.liveSession(ctx)
	if err != nil {
		return err
	}
	if err := s.settle(ctx, 1); err != nil {
		return err
	}
	trivial := &work{times: 50, run: t.script(ctx, session, `return 1 + 1`)}
	plain := &work{times: 50, run: t.script(ctx, session, bashTrue)}
	keyed := &work{times: 50, run: tenant{Client: retrying}.script(ctx, session, bashTrue)}
	viaExec := &work{times: 3, run: func() error { return dockerExec(ctx, s.docker, b.container()) }}
	if err := measure(trivial, plain, keyed, viaExec); err != nil {
		return err
	}
	b.report.faster(`POST execute: bash("true")`, plain, "Docker's exec API", viaExec, 12)
	b.report.beside("The same with an Idempotency-Key", keyed, "without", plain)
	b.report.beside("POST execute: trivial script", trivial, `bash("true")`, plain)
	return nil
}

// create times a new session's first command, each time with the pool full.
func (b *bench) create(ctx context.Context, s *service) error {
	t, err := s.tenant(ctx, "bench")
	if err != nil {
		return err
	}
	live := 0
	settle := func() error { return s.settle(ctx, live) }
	warm := &work{times: 1, before: settle, run: func() error {
		_, err := t.liveSession(ctx)
		live++
		return err
	}}
	viaRun := &work{times: 1, before: settle, run: func() error { return dockerRun(ctx) }}
	if err := measure(warm, viaRun); err != nil {
		return err
	}
	b.report.faster("Create to first result, warm pool", warm, "docker run", viaRun, 10)
	return nil
}

// neighbours measures one tenant's slowest commands while another misbehaves,
// and follows its own output.
func (b *bench) neighbours(ctx context.Context, s *service) (err error) {
	var tenants [2]tenant
	var sessions [2]string
	for i, name := range []string{"quiet", "noisy"} {
		if tenants[i], err = s.tenant(ctx, name); err != nil {
			return err
		}
		if sessions[i], err = tenants[i].liveSession(ctx); err != nil {
			return err
		}
	}
	if err := s.settle(ctx, len(sessions)); err != nil {
		return err
	}
	quiet, noisy := tenants[0].script(ctx, sessions[0], bashTrue), tenants[1]
	hog := noisy.script(ctx, sessions[1], fmt.Sprintf(`await bash("for i in {1..%d}; do timeout .5 sh -c 'while :; do :; done' & done; wait")`, 4*runtime.NumCPU()))
	flood := noisy.script(ctx, sessions[1], `console.log(await bash("rm -rf /artifacts/*; yes | head -c 8000000"))`)

	following, stop := context.WithCancel(ctx)
	var follower errgroup.Group
	defer func() { err = errors.Join(err, follower.Wait()) }()
	defer stop()
	follower.Go(func() error {
		for _, err := range noisy.Follow(following, sessions[1], 0) {
			if err != nil && following.Err() == nil {
				return err
			}
		}
		return nil
	})

	alone, besideHog, besideFlood := &work{times: 100, run: quiet}, &work{times: 100, run: quiet}, &work{times: 100, run: quiet}
	for range rounds {
		if err := alone.round(); err != nil {
			return err
		}
		if err := during(hog, besideHog.round); err != nil {
			return err
		}
		if err := during(flood, besideFlood.round); err != nil {
			return err
		}
	}
	b.report.tail(`bash("true") beside another's CPU hog`, besideHog, "alone", alone)
	b.report.tail(`bash("true") beside another's output flood`, besideFlood, "alone", alone)
	return nil
}

// during runs f while noise is run over and over.
func during(noise, f func() error) error {
	const headStart = 100 * time.Millisecond
	var noisy errgroup.Group
	var done atomic.Bool
	noisy.Go(func() (err error) {
		for err == nil && !done.Load() {
			err = noise()
		}
		return err
	})
	time.Sleep(headStart)
	err := f()
	done.Store(true)
	return errors.Join(err, noisy.Wait())
}
