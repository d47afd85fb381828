package docker

import (
	"context"
	"errors"
	"fmt"
	"io"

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
func (c *Client) DeriveImage(ctx context.Context, d ImageDerivation) error {
	config := &container.Config{Image: d.From, Entrypoint: d.Command, Hostname: "localhost"}
	return c.withContainer(ctx, d.Container, config, func(id string) error {
		err := c.runDerivation(ctx, id, d.Output)
		if err != nil {
			return err
		}
		files, err := c.api.ContainerExport(ctx, id)
		if err != nil {
			return fmt.Errorf("export container %s: %w", d.Container, err)
		}
		defer files.Close()
		return c.ImportImage(ctx, d.Tag, files, d.Config)
	})
}

// withContainer creates a container with no network in place of any that has
// its name, calls use, and removes the container even after a cancel.
func (c *Client) withContainer(ctx context.Context, name string, config *container.Config, use func(id string) error) (err error) {
	patient, cancel := withImageGrace(ctx)
	defer cancel()
	err = c.RemoveContainer(patient, name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.RemoveContainer(patient, name)) }()

	created, err := c.api.ContainerCreate(patient, config, &container.HostConfig{NetworkMode: "none"}, nil, nil, name)
	if err != nil {
		return fmt.Errorf("create container %s: %w", name, err)
	}
	return use(created.ID)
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
