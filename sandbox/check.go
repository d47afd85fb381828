package sandbox

import (
	"cmp"
	"context"
	"fmt"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/sandbox/internal/docker"
)

// CheckDocker returns nil if Docker answers, or an error that says what to do.
func CheckDocker(ctx context.Context) error {
	client, err := docker.Connect(ctx)
	if err != nil {
		return err
	}
	return client.Close()
}

// CheckRunner returns the path of the runner that a node would mount, given
// [NodeOptions.Runner], or an error that says what to do.
func CheckRunner(given string) (string, error) { return findRunner(given) }

// CheckImage returns nil if Docker has an image, or an error that says how to
// get it. It never builds or pulls one. An empty name means [DefaultImage].
func CheckImage(ctx context.Context, image string) error {
	image = cmp.Or(image, DefaultImage)
	client, err := docker.Connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	switch found, err := client.HasImage(ctx, image); {
	case err != nil || found:
		return err
	case isDefaultImage(image):
		return fmt.Errorf("%s is not built yet: run `coordinator image build`, or let the first task build it", image)
	}
	return fault.Invalid.Errorf("there is no image %q in Docker yet: let the first task pull it, run `docker pull %[1]s`, or build it with `coordinator image build --image %[1]s`", image)
}
