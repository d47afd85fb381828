package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/berth/berth/coordinator"
)

const (
	megabyte       = 1e6
	maxAddedMemory = 32 * megabyte
)

// memory measures how far each process's peak rises above its resident size
// while a command prints 1 GB.
func (b *bench) memory(ctx context.Context) error {
	before, err := b.processes(ctx)
	if err != nil {
		return err
	}
	flood := coordinator.Job{Script: `return (await bash("yes | head -c 1000000000")).length > 8e6`, Output: func(string) {}}
	if err := b.script(ctx, flood, "true")(); err != nil {
		return err
	}
	after, err := b.processes(ctx)
	if err != nil {
		return err
	}
	for i, name := range []string{"coordinator", "runner", "script's worker"} {
		if field(after[i], "Pid") != field(before[i], "Pid") {
			return fmt.Errorf("the %s was replaced, so its peak is unknown", name)
		}
		idle, peak := field(before[i], "VmRSS")*1024, field(after[i], "VmHWM")*1024
		b.report.rows = append(b.report.rows, row{
			"1 GB printed: " + name, fmt.Sprintf("peak %.1f MB", peak/megabyte), fmt.Sprintf("idle %.1f MB", idle/megabyte),
			fmt.Sprintf("%.1f MB more", (peak-idle)/megabyte), "under 32", peak-idle < maxAddedMemory,
		})
	}
	return nil
}

// processes returns /proc's status of the coordinator, the runner and the worker.
func (b *bench) processes(ctx context.Context) ([3]string, error) {
	own, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return [3]string{}, err
	}
	result, err := b.session.Execute(ctx, coordinator.Job{
		Script: `return await readFile("/proc/1/status") + "---" + await readFile("/proc/self/status")`,
	})
	runner, worker, ok := strings.Cut(result.Output, "---")
	if err == nil && !ok {
		err = fmt.Errorf("read the sandbox's /proc: %s", result.Output)
	}
	return [3]string{string(own), runner, worker}, err
}

// field returns a number from a process's status.
func field(status, name string) (n float64) {
	_, rest, _ := strings.Cut(status, "\n"+name+":")
	_, _ = fmt.Sscan(rest, &n) // every Linux has the fields asked for
	return n
}
