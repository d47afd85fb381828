package sandbox

import (
	"context"
	"io"

	"github.com/berth/berth/sandbox/internal/docker"
	"github.com/berth/berth/sandbox/internal/imagebuild"
)

// DefaultImage is the image that sandboxes run unless another is named.
const DefaultImage = "berth-sandbox"

// ImageOptions describe a sandbox image. The zero value is the default image.
type ImageOptions struct {
	// Tag names the image. The default is [DefaultImage].
	Tag string

	// Packages are Debian packages to add. If Berth built the image now at Tag,
	// they are a new layer of it. With none, the image is built afresh. Either
	// way, the packages that earlier builds added are kept.
	Packages []string

	// Method is "dockerfile", which installs the packages on Base; "bootstrap",
	// which needs no registry and makes the image from the host's Debian
	// sources; or "auto", which is "dockerfile" where Base is present or its
	// registry answers, and for a layer is the method that built the image.
	// The default is $BERTH_IMAGE_METHOD, or else "auto".
	Method string

	// Base is the image that the Dockerfile starts from. The default is
	// $BERTH_IMAGE_BASE, or else Debian 12 slim.
	Base string

	// Progress, unless nil, receives a few plain lines as the build goes on.
	Progress io.Writer
}

// BuildImage builds a sandbox image in Docker, replacing any at the same tag.
// A build that fails or is cancelled leaves the old image in place. Builds of
// one tag on one machine run one at a time.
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
