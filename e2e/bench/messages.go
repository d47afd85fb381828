package main

import (
	"context"
	"fmt"
	"time"

	"github.com/berth/berth/e2e/internal/cluster"
)

// messages are what NATS servers count, on the connections of clients and of each other.
type messages struct {
	In  float64 `json:"in_msgs"`
	Out float64 `json:"out_msgs"`
}

func (m messages) String() string { return fmt.Sprintf("%.1f in, %.1f out", m.In, m.Out) }

func (m messages) plus(other messages) messages { return messages{m.In + other.In, m.Out + other.Out} }

func (m messages) times(factor float64) messages { return messages{m.In * factor, m.Out * factor} }

// clusterMessages shows whether a job costs more in a larger cluster. One
// server has no replication to count, which depends on neither nodes nor sessions.
func (b *bench) clusterMessages(ctx context.Context) error {
	const few, many, tolerance = 4, 48, 1.05
	noPool := []string{"--pool", "0"}
	var first float64
	for _, nodes := range []int{1, 4} {
		err := b.onCluster(ctx, cluster.Options{Nodes: nodes, NodeFlags: noPool}, func(s site) error {
			var sessions []liveSession
			for _, n := range []int{few, many} {
				more, err := s.liveSessions(ctx, n-len(sessions))
				if err != nil {
					return err
				}
				sessions = append(sessions, more...)
				perJob, background, err := s.traffic(ctx, sessions)
				if err != nil {
					return err
				}
				r := row{what: fmt.Sprintf("Messages for each job: nodes %d, sessions %d", nodes, n), figure: perJob.String(), met: true}
				if total := perJob.In + perJob.Out; first == 0 {
					first = total
				} else {
					r.baseline, r.result = "the first", fmt.Sprintf("%.2f times", total/first)
					r.target, r.met = fmt.Sprint("at most ", tolerance), total/first <= tolerance
				}
				b.report.rows = append(b.report.rows, r, row{what: "  heartbeats and others, a second", figure: background.String(), met: true})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// traffic returns the messages of an idle second, and those that a job adds.
func (s site) traffic(ctx context.Context, sessions []liveSession) (perJob, background messages, err error) {
	const jobs, idle = 960, 10 * time.Second
	quiet, took, err := s.count(ctx, func() error { time.Sleep(idle); return nil })
	if err != nil {
		return perJob, background, err
	}
	background = quiet.times(1 / took.Seconds())
	busy, took, err := s.count(ctx, func() (err error) {
		for i := 0; i < jobs && err == nil; i++ {
			session := sessions[i%len(sessions)]
			err = session.script(ctx, session.id, trivialScript)()
		}
		return err
	})
	return busy.plus(background.times(-took.Seconds())).times(1.0 / jobs), background, err
}

// count returns the messages of all servers while f runs.
func (s site) count(ctx context.Context, f func() error) (total messages, took time.Duration, err error) {
	add := func(sign float64) error {
		for _, server := range s.Servers {
			var counted messages
			if err := server.Monitor(ctx, "/varz", &counted); err != nil {
				return err
			}
			total = total.plus(counted.times(sign))
		}
		return nil
	}
	if err := add(-1); err != nil {
		return total, 0, err
	}
	start := time.Now()
	if err := f(); err != nil {
		return total, 0, err
	}
	took, err = time.Since(start), add(1)
	return total, took, err
}
