package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth/berth/sandbox/node"
)

const (
	// These tests of Berth's own are quick, need no Docker, and have dependencies.
	projectTests = "go test -count=1 ./internal/plain ./internal/allow ./runner/internal/notebook"

	detectionTarget = 50 * time.Millisecond
)

// toolchain times a warm project's tests with the host's toolchain. The project
// is a clone of the checkout that the benchmark runs in.
func (b *bench) toolchain(ctx context.Context) error {
	project := filepath.Join(b.dir, "project")
	if out, err := exec.CommandContext(ctx, "git", "clone", "--quiet", ".", project).CombinedOutput(); err != nil {
		return fmt.Errorf("git clone: %w: %s", err, out)
	}
	run := func(stdin string, args ...string) error {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Dir, cmd.Stdin = project, strings.NewReader(stdin)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%q: %w: %s", args, err, out)
		}
		return nil
	}
	coordinator, err := filepath.Abs(filepath.Join(b.bin, "coordinator"))
	if err != nil {
		return err
	}
	script := fmt.Sprintf("await bash({command: %q, timeoutMs: 600000})", projectTests)
	inSandbox := &work{times: 1, run: func() error { return run(script, coordinator, "exec", "--data-dir", b.dataDir(), "-") }}
	onHost := &work{times: 1, run: func() error { return run("", "bash", "-c", projectTests) }}
	container := &work{times: 1, run: func() error { return dockerRun(ctx) }}
	detection := &work{times: 3, run: func() error { return detect(ctx, project, b.dataDir(), false) }}
	withDownloads := &work{times: 3, run: func() error { return detect(ctx, project, b.dataDir(), true) }}
	if err := errors.Join(inSandbox.run(), onHost.run()); err != nil { // These fill the build caches.
		return err
	}
	if err := measure(inSandbox, onHost, container, detection, withDownloads); err != nil {
		return err
	}

	allowed := time.Duration(1.15*float64(onHost.median())) + container.median()
	b.report.atMost("coordinator exec of a project's tests", inSandbox, "1.15 host + docker run", &work{took: []time.Duration{allowed}}, 1)
	b.report.beside("The same", inSandbox, "the host", onHost)
	b.report.atMost("Detection, and opening and closing the cache", detection, "limit", &work{took: []time.Duration{detectionTarget}}, 1)
	b.report.beside("The same with the check for new downloads", withDownloads, "without", detection)
	return nil
}

// detect does what a session does for its project before its container starts
// and after it ends. A session checks for downloads while the container starts.
func detect(ctx context.Context, dir, dataDir string, downloads bool) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	project, err := node.OpenProject(ctx, node.ProjectOptions{Dir: dir, DataDir: dataDir})
	if err != nil {
		return err
	}
	if downloads {
		project.AwaitDownloads()
	}
	return project.Close()
}
