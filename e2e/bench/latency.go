package main

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"

	"github.com/berth/berth/coordinator"
)

var (
	//go:embed spawn.py
	spawnProgram string
	//go:embed read.js
	readScript string
)

// latency times the trip from the coordinator to the runner and back.
func (b *bench) latency(ctx context.Context) error {
	docker, err := client.NewClientWithOpts(client.FromEnv, client.WithAPIVersionNegotiation())
	if err != nil {
		return err
	}
	defer docker.Close()
	bash, err := exec.LookPath("bash")
	if err != nil {
		return err
	}
	for i := range 100 {
		line := fmt.Sprintf("%-63s\n", fmt.Sprint("// A line of file ", i))
		if err := os.WriteFile(filepath.Join(b.workspace, fmt.Sprint(i, ".txt")), []byte(strings.Repeat(line, 64)), 0o644); err != nil {
			return err
		}
	}

	spawn := &work{times: 100, run: func() error { return exec.Command(bash, "-c", "true").Run() }}
	trivial := &work{times: 200, run: b.script(ctx, coordinator.Job{Script: `return 1 + 1`}, "2")}
	command := &work{times: 100, run: b.script(ctx, coordinator.Job{Script: `await bash("true")`}, "")}
	reads := &work{times: 30, run: b.script(ctx, coordinator.Job{Script: readScript}, "409600")}
	viaExec := &work{times: 3, run: func() error { return dockerExec(ctx, docker, b.container()) }}
	bare := &work{}
	timeBare := &work{times: 1, run: func() error { return b.bareSpawn(ctx, bare) }}
	if err := measure(spawn, trivial, command, timeBare, reads, viaExec); err != nil {
		return err
	}
	b.report.atMost("Trivial script", trivial, "B", spawn, 0.2)
	b.report.atMost(`bash("true")`, command, "B", spawn, 1.2)
	b.report.faster(`bash("true")`, command, "Docker's exec API", viaExec, 20)
	b.report.atMost("100 readFile calls of 4 KB", reads, "B", spawn, 3)
	b.report.beside("The same spawn as B, in the container", bare, "B", spawn)
	return nil
}

// bareSpawn adds the median time that Python in the container takes to start
// bash, which a FUSE storage driver slows.
func (b *bench) bareSpawn(ctx context.Context, w *work) error {
	result, err := b.session.Execute(ctx, coordinator.Job{
		Script: `return await bash({command: 'python3 -c "$P"', env: {P: text.program}})`,
		Text:   map[string]string{"program": spawnProgram},
	})
	if err != nil {
		return err
	}
	took, err := time.ParseDuration(strings.TrimSpace(result.Output))
	if err != nil {
		return fmt.Errorf("time a spawn in the container: %s", result.Output)
	}
	w.took = append(w.took, took)
	return nil
}

// dockerExec runs `bash -c true` in a container, and reads its output and status.
func dockerExec(ctx context.Context, docker *client.Client, name string) error {
	created, err := docker.ContainerExecCreate(ctx, name, container.ExecOptions{
		Cmd: []string{"bash", "-c", "true"}, AttachStdout: true, AttachStderr: true,
	})
	if err != nil {
		return err
	}
	attached, err := docker.ContainerExecAttach(ctx, created.ID, container.ExecAttachOptions{})
	if err != nil {
		return err
	}
	defer attached.Close()
	if _, err := io.Copy(io.Discard, attached.Reader); err != nil {
		return err
	}
	_, err = docker.ContainerExecInspect(ctx, created.ID)
	return err
}
