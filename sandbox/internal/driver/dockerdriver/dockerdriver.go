// Package dockerdriver is the [driver.Driver] that runs containers in Docker.
package dockerdriver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/sandbox"
	"github.com/berth/berth/sandbox/internal/docker"
	"github.com/berth/berth/sandbox/internal/driver"
	"github.com/berth/berth/sandbox/internal/imagebuild"
)

type dockerDriver struct {
	client   *docker.Client
	progress io.Writer
}

// Open connects to Docker. Builds and pulls of images write a few plain lines to
// progress, unless it is nil.
func Open(ctx context.Context, progress io.Writer) (driver.Driver, error) {
	client, err := docker.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &dockerDriver{client: client, progress: cmp.Or(progress, io.Discard)}, nil
}

// EnsureImage builds the default image, and pulls any other that comes without
// files. The default is never pulled, because its name on Docker Hub is not Berth's.
func (d *dockerDriver) EnsureImage(ctx context.Context, image driver.Image) error {
	switch found, err := d.client.HasImage(ctx, image.Name); {
	case err != nil || found:
		return markRejected(err)
	case image.Files != nil:
		return d.client.ImportImage(ctx, image.Name, bytes.NewReader(image.Files), docker.ImageConfig{})
	case IsDefaultImage(image.Name):
		return imagebuild.Ensure(ctx, d.client, imagebuild.Options{Tag: sandbox.DefaultImage, Progress: d.progress})
	}
	err := imagebuild.Pull(ctx, d.client, image.Name, d.progress)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return fault.Invalid.Errorf(
		"%s; check its name and your `docker login`, or build it with `coordinator image build --image %s`",
		plain.Line(err.Error()), image.Name)
}

// IsDefaultImage reports whether image is a spelling of [sandbox.DefaultImage].
func IsDefaultImage(image string) bool {
	name, err := docker.ImageName(image)
	return err == nil && name == sandbox.DefaultImage+":latest"
}

// Create tries first and removes a namesake only on a conflict, since the name is nearly always free.
func (d *dockerDriver) Create(ctx context.Context, config driver.Config) (string, error) {
	id, err := d.client.CreateSandbox(ctx, config)
	if errors.Is(err, docker.ErrNameTaken) {
		if err := d.Stop(ctx, config.Name); err != nil {
			return "", err
		}
		id, err = d.client.CreateSandbox(ctx, config)
	}
	return id, markRejected(err)
}

func (d *dockerDriver) Start(ctx context.Context, id string) error {
	return markRejected(d.client.StartContainer(ctx, id))
}

func (d *dockerDriver) Watch(ctx context.Context, id string) func() (int, error) {
	return d.client.WatchContainer(ctx, id)
}

func (d *dockerDriver) Stop(ctx context.Context, id string) error {
	return d.client.RemoveContainer(ctx, id)
}

func (d *dockerDriver) List(ctx context.Context, label, value string) ([]driver.Info, error) {
	return d.client.ListContainers(ctx, label, value)
}

func (d *dockerDriver) Close() error { return d.client.Close() }

// markRejected makes Docker's refusal of a setting match [driver.ErrRejected], and keeps its text.
func markRejected(err error) error {
	if docker.Rejected(err) {
		return rejectedError{err}
	}
	return err
}

type rejectedError struct{ error }

func (e rejectedError) Unwrap() []error { return []error{e.error, driver.ErrRejected} }
