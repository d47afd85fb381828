package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/e2e/internal/cluster"
	"github.com/berth/berth/internal/fakemodel"
)

const trivialScript = `return 1 + 1`

// A site is a cluster with two coordinators, and one tenant's client of each.
type site struct {
	*cluster.Cluster
	via [2]tenant
}

// onCluster measures a new cluster, whose processes meet without proxies.
func (b *bench) onCluster(ctx context.Context, opts cluster.Options, measure func(site) error) (err error) {
	opts.Program, opts.Coordinators, opts.Direct = filepath.Join(b.bin, "coordinator"), 2, true
	var s site
	if s.Cluster, err = cluster.Start(ctx, opts); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	_, key, err := s.Tenant(ctx, client.NewTenant{Name: "bench"})
	if err != nil {
		return err
	}
	for i, p := range s.Coordinators {
		s.via[i] = tenant{p.Client(key, client.WithRetry(0)), key}
	}
	return measure(s)
}

// A liveSession has a container, and its owner is the coordinator of its client.
type liveSession struct {
	tenant
	id string
}

// liveSessions makes n, of which each coordinator owns half.
func (s site) liveSessions(ctx context.Context, n int) (sessions []liveSession, err error) {
	for i := range n {
		t := s.via[i%len(s.via)]
		id, err := t.liveSession(ctx)
		if err != nil {
			return nil, err
		}
		sessions = append(sessions, liveSession{t, id})
	}
	time.Sleep(settleTime)
	return sessions, nil
}

// clusterJobs measures scripts through the API, each with its two events synced on three servers.
func (b *bench) clusterJobs(ctx context.Context) error {
	const busySessions, span = 16, 5 * time.Second
	return b.onCluster(ctx, cluster.Options{Servers: 3, Nodes: 2}, func(s site) error {
		sessions, err := s.liveSessions(ctx, busySessions)
		if err != nil {
			return err
		}
		direct := &work{times: 20, run: s.via[0].script(ctx, sessions[0].id, trivialScript)}
		forwarded := &work{times: 20, run: s.via[1].script(ctx, sessions[0].id, trivialScript)}
		if err := measure(direct, forwarded); err != nil {
			return err
		}
		b.report.beside("Cluster: trivial script, not at its owner", forwarded, "at its owner", direct)

		var jobs atomic.Int64
		var users errgroup.Group
		start := time.Now()
		for _, session := range sessions {
			run := session.script(ctx, session.id, trivialScript)
			users.Go(func() (err error) {
				for ; err == nil && time.Since(start) < span; jobs.Add(1) {
					err = run()
				}
				return err
			})
		}
		if err := users.Wait(); err != nil {
			return err
		}
		b.report.rows = append(b.report.rows, row{
			what:     fmt.Sprintf("Cluster: jobs a second, %d sessions at once", busySessions),
			figure:   fmt.Sprintf("%.0f", float64(jobs.Load())/time.Since(start).Seconds()),
			baseline: fmt.Sprintf("one session %.0f", 1/direct.median().Seconds()), met: true,
		})
		perJob, background, err := s.traffic(ctx, sessions)
		b.report.rows = append(b.report.rows,
			row{what: "  messages for each job, with replication", figure: perJob.String(), met: true},
			row{what: "  others, a second", figure: background.String(), met: true},
		)
		return err
	})
}

// takeover times a task from the kill -9 of its owner until the other
// coordinator has finished it, which takes one answer of the model's.
func (b *bench) takeover(ctx context.Context) error {
	const kills, target = 3, 15 * time.Second
	var turns []fakemodel.Turn
	for range kills {
		turns = append(turns, fakemodel.Stall(), fakemodel.Say("Done."))
	}
	model := fakemodel.Start(turns...)
	defer model.Close()
	opts := cluster.Options{Servers: 3, Nodes: 2, CoordinatorFlags: []string{"--base-url", model.URL(), "--model", "bench", "--conversation"}}
	return b.onCluster(ctx, opts, func(s site) error {
		owner, heir := s.via[0], s.via[1]
		var session string
		w := &work{times: kills}
		w.before = func() (err error) {
			if err := errors.Join(s.Coordinators[0].Restart(ctx), s.AwaitReady(ctx)); err != nil {
				return err
			}
			if session, err = owner.liveSession(ctx); err != nil {
				return err
			}
			asked := len(model.Requests())
			if err := owner.Message(ctx, session, "Wait."); err != nil {
				return err
			}
			return cluster.Await(ctx, "the task runs", func() (bool, error) { return len(model.Requests()) > asked, nil })
		}
		w.run = func() error {
			s.Coordinators[0].Kill()
			return heir.awaitCompletion(ctx, session)
		}
		if err := w.round(); err != nil {
			return err
		}
		longest := w.percentile(99)
		b.report.rows = append(b.report.rows, row{
			what: "Cluster: a task goes on after kill -9", figure: fmt.Sprintf("%.1f s", w.median().Seconds()),
			result: fmt.Sprintf("%.1f s at most", longest.Seconds()), target: fmt.Sprint("at most ", target), met: longest <= target,
		})
		return nil
	})
}

func (t tenant) awaitCompletion(ctx context.Context, session string) error {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	for event, err := range t.Follow(ctx, session, 0) {
		if err != nil {
			return err
		}
		if end, ok := event.(*coordinator.TaskFinished); ok && end.Status != coordinator.TaskCompleted {
			return fmt.Errorf("the task ended as %s: %s", end.Status, end.Error)
		} else if ok {
			break
		}
	}
	return nil
}
