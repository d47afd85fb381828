package docker

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
)

// An ImageDerivation is a command that turns one image into another.
type ImageDerivation struct {
	From, Tag string
	Container string // names the temporary container, and replaces any so named
	Command   []string
	Config    ImageConfig
	Output    io.Writer // receives all that the command prints
}

// DeriveImage runs a command as root with no network and, if it succeeds,
// saves the files it leaves as an image of one layer.
func (c *Client) DeriveImage(ctx context.Context, d ImageDerivation) (err error) {
	patient, cancel := withImageGrace(ctx)
	defer cancel()
	remove := func() error {
		err := c.api.ContainerRemove(patient, d.Container, container.RemoveOptions{Force: true})
		if err != nil && !errdefs.IsNotFound(err) {
			return fmt.Errorf("remove container %s: %w", d.Container, err)
		}
		return nil
	}
	if err := remove(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, remove()) }()

	created, err := c.api.ContainerCreate(patient,
		&container.Config{Image: d.From, Entrypoint: d.Command, Hostname: "localhost"},
		&container.HostConfig{NetworkMode: "none"}, nil, nil, d.Container)
	if err != nil {
		return fmt.Errorf("create container %s: %w", d.Container, err)
	}
	if err := c.runDerivation(ctx, created.ID, d.Output); err != nil {
		return err
	}
	files, err := c.api.ContainerExport(ctx, created.ID)
	if err != nil {
		return fmt.Errorf("export container %s: %w", d.Container, err)
	}
	defer files.Close()
	return c.ImportImage(ctx, d.Tag, files, d.Config)
}

// runDerivation starts a container and copies its output until it exits.
func (c *Client) runDerivation(ctx context.Context, id string, output io.Writer) error {
	stream, err := c.api.ContainerAttach(ctx, id, container.AttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		return fmt.Errorf("attach to container: %w", err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	if err := c.api.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
		return fmt.Errorf("start container: %w", err)
	}
	if _, err := stdcopy.StdCopy(output, output, stream.Reader); err != nil && ctx.Err() == nil {
		return fmt.Errorf("read container's output: %w", err)
	}
	exited, failed := c.api.ContainerWait(ctx, id, container.WaitConditionNotRunning)
	select {
	case err := <-failed:
		return fmt.Errorf("wait for container: %w", err)
	case exit := <-exited:
		if exit.StatusCode != 0 {
			return fmt.Errorf("exit status %d", exit.StatusCode)
		}
		return nil
	}
}
