package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/berth/berth/sandbox"
)

// start times a whole `coordinator exec`, which stores a session and starts and
// removes a container.
func (b *bench) start(ctx context.Context) error {
	workspace := filepath.Join(b.dir, "repository")
	if out, err := exec.CommandContext(ctx, "git", "init", workspace).CombinedOutput(); err != nil {
		return fmt.Errorf("git init: %w: %s", err, out)
	}
	viaBerth := &work{times: 3, run: func() error {
		cmd := exec.CommandContext(ctx, filepath.Join(b.bin, "coordinator"), "exec", "--data-dir", b.dataDir(), "-C", workspace, "-")
		cmd.Stdin = strings.NewReader("return 1 + 1")
		if out, err := cmd.Output(); err != nil {
			return fmt.Errorf("coordinator exec: %w", err)
		} else if string(out) != "2\n" {
			return fmt.Errorf("coordinator exec printed %q; want 2", out)
		}
		return nil
	}}
	viaRun := &work{times: 3, run: func() error { return dockerRun(ctx) }}
	if err := measure(viaBerth, viaRun); err != nil {
		return err
	}
	b.report.atMost("coordinator exec, start to exit", viaBerth, "docker run", viaRun, 1)
	return nil
}

// dockerRun has the docker command start and remove a container that does nothing.
func dockerRun(ctx context.Context) error {
	out, err := exec.CommandContext(ctx, "docker", "run", "--rm", "--network", "none", sandbox.DefaultImage, "true").CombinedOutput()
	if err != nil {
		return fmt.Errorf("docker run: %w: %s", err, out)
	}
	return nil
}
