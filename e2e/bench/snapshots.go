package main

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/e2e/internal/cluster"
)

// snapshotTimes are the steps in the life of workspaces of one size.
type snapshotTimes struct {
	first, wake, again work
}

// snapshots times hibernate, which stores a snapshot on three servers and removes
// the container, and then the first script after it. An empty workspace is the baseline.
func (b *bench) snapshots(ctx context.Context) error {
	const samples = 3
	return b.onCluster(ctx, cluster.Options{Servers: 3, Nodes: 2}, func(s site) error {
		sizes := []int{0, 10, 100}
		times := make([]snapshotTimes, len(sizes))
		for range samples {
			for i, megabytes := range sizes {
				if err := times[i].sample(ctx, s.via[0], megabytes); err != nil {
					return err
				}
			}
		}
		empty := &times[0]
		for i := 1; i < len(sizes); i++ {
			t := &times[i]
			b.report.beside(fmt.Sprintf("Snapshot of %d MB", sizes[i]), &t.first, "empty", &empty.first)
			b.report.beside("  wake, to the first result", &t.wake, "empty", &empty.wake)
			b.report.beside("  snapshot after a small change", &t.again, "the first", &t.first)
		}
		return nil
	})
}

// sample uses new random bytes in files of 100 kB, which nothing can compress or share.
func (s *snapshotTimes) sample(ctx context.Context, t tenant, megabytes int) error {
	session, err := t.liveSession(ctx)
	if err != nil {
		return err
	}
	bash := func(format string, args ...any) func() error {
		return t.script(ctx, session, fmt.Sprintf("await bash(%q)", fmt.Sprintf(format, args...)))
	}
	hibernate := func() error {
		_, err := t.Hibernate(ctx, session)
		return err
	}
	settle := func() error { time.Sleep(settleTime); return nil } // the pool fills again
	bytes := megabytes * 1e6
	s.first = work{bash("head -c %d /dev/urandom | split -b 100000 -a 4 -d", bytes), hibernate, 1, s.first.took}
	s.wake = work{settle, t.script(ctx, session, trivialScript), 1, s.wake.took}
	s.again = work{bash(`test $(cat /dev/null $(ls) | wc -c) = %d && echo change >> x0050`, bytes), hibernate, 1, s.again.took}
	for _, step := range []*work{&s.first, &s.wake, &s.again} {
		if err := step.round(); err != nil {
			return err
		}
	}
	return t.DeleteSession(ctx, session)
}
