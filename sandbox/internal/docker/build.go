package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/jsonmessage"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/berth/berth/internal/size"
)

// An ImageBuild is a Dockerfile that needs no other file, and its settings.
type ImageBuild struct {
	Tag        string
	Dockerfile string
	Args       map[string]string
	Labels     map[string]string
	Output     io.Writer // receives all that the build prints
}

// stepImage matches the message that names the image a build step ended with.
var stepImage = regexp.MustCompile(`^ ---> ([0-9a-f]{12})\n$`)

// BuildImage runs a single-stage build with no cache. If it fails, the tag
// stays as it was and the images of the finished steps are removed.
func (c *Client) BuildImage(ctx context.Context, b ImageBuild) error {
	files, err := dockerfileArchive(b.Dockerfile)
	if err != nil {
		return fmt.Errorf("pack the Dockerfile: %w", err)
	}
	args := make(map[string]*string, len(b.Args))
	for name, value := range b.Args {
		args[name] = &value
	}
	resp, err := c.api.ImageBuild(ctx, files, build.ImageBuildOptions{
		Tags: []string{b.Tag}, BuildArgs: args, Labels: b.Labels,
		NoCache: true, Remove: true, ForceRemove: true,
	})
	if err != nil {
		return fmt.Errorf("start the Dockerfile: %w", err)
	}
	var base, last string
	err = readImageMessages(resp.Body, func(msg jsonmessage.JSONMessage) {
		if m := stepImage.FindStringSubmatch(msg.Stream); m != nil {
			last = m[1]
			if base == "" {
				base = last
			}
		}
		_, _ = io.WriteString(b.Output, msg.Stream) // A failure to log doesn't stop the build.
	})
	if err != nil && last != base {
		err = errors.Join(err, c.removeBuildSteps(ctx, last))
	}
	return err
}

func dockerfileArchive(dockerfile string) (io.Reader, error) {
	var buf bytes.Buffer
	tw := tar.NewWriter(&buf)
	if err := tw.WriteHeader(&tar.Header{Name: "Dockerfile", Mode: 0o644, Size: int64(len(dockerfile))}); err != nil {
		return nil, err
	}
	if _, err := io.WriteString(tw, dockerfile); err != nil {
		return nil, err
	}
	return &buf, tw.Close()
}

// removeBuildSteps removes a step's image and its unnamed parents. After a
// cancel it has to wait for the daemon to remove the next step's container.
func (c *Client) removeBuildSteps(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), imageGrace)
	defer cancel()
	for {
		err := c.RemoveImage(ctx, id)
		if !errdefs.IsConflict(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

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
	graceCtx, cancel := withImageGrace(ctx)
	defer cancel()
	err = c.RemoveContainer(graceCtx, name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.RemoveContainer(graceCtx, name)) }()

	created, err := c.api.ContainerCreate(graceCtx, config, &container.HostConfig{NetworkMode: "none"}, nil, nil, name)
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
		graceCtx, cancel := withImageGrace(ctx)
		defer cancel()
		_, err = c.api.ContainerCommit(graceCtx, id, container.CommitOptions{Reference: l.Tag, Config: kept})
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
