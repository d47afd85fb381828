package docker

import (
	"archive/tar"
	"context"
	"fmt"
	"io"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/berth/berth/internal/size"
)

// maxImageFile bounds a file that is read from an image.
const maxImageFile = 64 * size.MiB

// An ImageLayer is a command whose changes to an image's files make a layer.
type ImageLayer struct {
	Tag       string    // names the image, before and after
	Container string    // names the temporary container, and replaces any so named
	Files     io.Reader // a tar archive, unpacked at the root before the command runs
	Command   []string
	Labels    map[string]string // set over the image's
	Output    io.Writer         // receives all that the command prints
}

// AddLayer runs a command as root with no network and, if it succeeds, moves
// the tag to an image with the command's changes and the same settings.
func (c *Client) AddLayer(ctx context.Context, l ImageLayer) error {
	old, err := c.api.ImageInspect(ctx, l.Tag)
	if err != nil {
		return fmt.Errorf("inspect image %s: %w", l.Tag, err)
	}
	// A commit takes what this leaves out from the container, so the entry
	// point must be empty instead of nil.
	kept := &container.Config{Entrypoint: []string{}, Labels: l.Labels}
	if old.Config != nil {
		kept.Entrypoint = append(kept.Entrypoint, old.Config.Entrypoint...)
		kept.Cmd, kept.User = old.Config.Cmd, old.Config.User
	}
	run := &container.Config{Image: old.ID, Entrypoint: l.Command, Hostname: "localhost"}
	if kept.User != "" {
		run.User = "0"
	}
	return c.withContainer(ctx, l.Container, run, func(id string) error {
		err := c.api.CopyToContainer(ctx, id, "/", l.Files, container.CopyToContainerOptions{})
		if err != nil {
			return fmt.Errorf("copy files into container %s: %w", l.Container, err)
		}
		err = c.runDerivation(ctx, id, l.Output)
		if err != nil {
			return err
		}
		// The answer is awaited so that the tag can't move after the call has returned.
		patient, cancel := withImageGrace(ctx)
		defer cancel()
		_, err = c.api.ContainerCommit(patient, id, container.CommitOptions{Reference: l.Tag, Config: kept})
		if err != nil {
			return fmt.Errorf("commit container %s: %w", l.Container, err)
		}
		return nil
	})
}

// ReadImageFiles returns the contents of those of the paths that an image has.
// It runs nothing, but needs a temporary container, which replaces any so named.
func (c *Client) ReadImageFiles(ctx context.Context, image, containerName string, paths ...string) (map[string]string, error) {
	files := map[string]string{}
	config := &container.Config{Image: image, Entrypoint: []string{"true"}}
	err := c.withContainer(ctx, containerName, config, func(id string) error {
		for _, path := range paths {
			content, err := c.readContainerFile(ctx, id, path)
			switch {
			case err == nil:
				files[path] = content
			case !errdefs.IsNotFound(err):
				return fmt.Errorf("read %s in image %s: %w", path, image, err)
			}
		}
		return nil
	})
	return files, err
}

func (c *Client) readContainerFile(ctx context.Context, id, path string) (string, error) {
	archive, stat, err := c.api.CopyFromContainer(ctx, id, path)
	if err != nil {
		return "", err
	}
	defer archive.Close()
	if stat.Size > maxImageFile {
		return "", fmt.Errorf("it is larger than %s", size.Format(maxImageFile))
	}
	tr := tar.NewReader(archive)
	_, err = tr.Next()
	if err != nil {
		return "", err
	}
	content, err := io.ReadAll(tr)
	return string(content), err
}
