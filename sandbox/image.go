package sandbox

import (
	"context"
	"io"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/sandbox/internal/docker"
	"github.com/berth/berth/sandbox/internal/imagebuild"
)

// DefaultImage is the image that sandboxes run unless another is named.
const DefaultImage = "berth-sandbox"

// ImageOptions describe a sandbox image. The zero value is the default image.
type ImageOptions struct {
	// Tag names the image. The default is [DefaultImage].
	Tag string

	// Packages are Debian packages to add. Those that earlier builds added to
	// the image now at Tag are kept.
	Packages []string

	// Method is "dockerfile", which installs the packages on Base; "bootstrap",
	// which needs no registry and makes the image from the host's Debian
	// sources; or "auto", which is "dockerfile" where Base is present or its
	// registry answers. The default is $BERTH_IMAGE_METHOD, or else "auto".
	Method string

	// Base is the image that the Dockerfile starts from. The default is
	// $BERTH_IMAGE_BASE, or else Debian 12 slim.
	Base string

	// Progress, unless nil, receives a few plain lines as the build goes on.
	Progress io.Writer
}

// BuildImage builds a sandbox image in Docker, replacing any at the same tag.
// A build that fails or is cancelled leaves the old image in place. Builds of
// one tag on one machine take turns.
func BuildImage(ctx context.Context, opts ImageOptions) error {
	if opts.Tag == "" {
		opts.Tag = DefaultImage
	}
	client, err := docker.Connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	return imagebuild.Build(ctx, client, imagebuild.Options(opts))
}

// obtainImage builds the default image. Any other is the user's to provide: a
// mistyped name must not fetch and run a stranger's.
func (l *launcher) obtainImage(ctx context.Context, image string) error {
	if !isDefaultImage(image) {
		return missingImage(image)
	}
	return imagebuild.Ensure(ctx, l.docker, imagebuild.Options{Tag: DefaultImage, Progress: l.progress})
}

func isDefaultImage(image string) bool {
	return image == DefaultImage || image == DefaultImage+":latest"
}

func missingImage(image string) error {
	return fault.Invalid.Errorf("there is no image %q in Docker: run `docker pull %[1]s`, or build it with `coordinator image build --image %[1]s`", image)
}
