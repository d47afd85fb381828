package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/docker/docker/api/types/container"
)

const (
	maxIdleSession = 15 * megabyte
	idleTime       = 5 * time.Second
)

// A footprint is the bytes of memory that a service takes.
type footprint struct {
	containers float64 // as docker stats counts: the cgroup's charge, less inactive file cache
	shims      float64 // private pages and page tables; they share their program
	server     float64 // resident size
	machine    float64 // all that is not available, whoever has it
}

// density measures what each idle session adds, once it has run a command. The
// pool is full before and after, and so is not counted.
func (b *bench) density(ctx context.Context, s *service) error {
	t, err := s.tenant(ctx, "bench")
	if err != nil {
		return err
	}
	before, err := s.footprint(ctx)
	if err != nil {
		return err
	}
	for range b.sessions {
		if _, err := t.liveSession(ctx); err != nil {
			return err
		}
	}
	time.Sleep(idleTime)
	if err := s.settle(ctx, b.sessions); err != nil {
		return err
	}
	after, err := s.footprint(ctx)
	if err != nil {
		return err
	}

	each := func(bytes float64) string { return fmt.Sprintf("%.1f MB each", bytes/float64(b.sessions)/megabyte) }
	containers, shims, server := after.containers-before.containers, after.shims-before.shims, after.server-before.server
	total := containers + shims + server
	b.report.rows = append(b.report.rows,
		row{what: fmt.Sprintf("%d live idle sessions", b.sessions), figure: each(total), target: "under 15", met: total < maxIdleSession*float64(b.sessions)},
		row{what: "  container, as docker stats counts", figure: each(containers), met: true},
		row{what: "  its shim's private memory", figure: each(shims), met: true},
		row{what: "  the server's resident growth", figure: each(server), baseline: fmt.Sprintf("from %.1f MB", before.server/megabyte), met: true},
		row{what: "Fall in the machine's available memory", figure: each(after.machine - before.machine), met: true},
	)
	return nil
}

func (s *service) footprint(ctx context.Context) (f footprint, err error) {
	all, err := s.containers(ctx)
	if err != nil {
		return f, err
	}
	for _, c := range all {
		charged, err := s.charged(ctx, c.ID)
		if err != nil {
			return f, err
		}
		shim, err := s.shim(ctx, c.ID)
		if err != nil {
			return f, err
		}
		f.containers, f.shims = f.containers+charged, f.shims+shim
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid))
	if err != nil {
		return f, err
	}
	machine, err := os.ReadFile("/proc/meminfo")
	f.server = field(string(status), "VmRSS") * 1024
	f.machine = (field("\n"+string(machine), "MemTotal") - field(string(machine), "MemAvailable")) * 1024
	return f, err
}

func (s *service) charged(ctx context.Context, id string) (float64, error) {
	response, err := s.docker.ContainerStatsOneShot(ctx, id)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var stats container.StatsResponse
	err = json.NewDecoder(response.Body).Decode(&stats)
	return float64(stats.MemoryStats.Usage) - float64(stats.MemoryStats.Stats["inactive_file"]), err
}

// shim measures the parent of a container's first process.
func (s *service) shim(ctx context.Context, id string) (float64, error) {
	details, err := s.docker.ContainerInspect(ctx, id)
	if err != nil {
		return 0, err
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", details.State.Pid))
	if err != nil {
		return 0, err
	}
	status, err = os.ReadFile(fmt.Sprintf("/proc/%.0f/status", field(string(status), "PPid")))
	return (field(string(status), "RssAnon") + field(string(status), "VmPTE")) * 1024, err
}
