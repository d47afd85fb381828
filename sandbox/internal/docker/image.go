package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/pkg/jsonmessage"
)

// imageGrace bounds what image operations still do once they are cancelled.
const imageGrace = 30 * time.Second

// ErrNoImage reports that the daemon has no image of some name.
var ErrNoImage = errors.New("no such image")

// An Image is an image that the daemon holds.
type Image struct {
	ID     string
	Tags   []string
	Labels map[string]string
	Layers []string // their digests, from the bottom up
}

// ImageName returns the one spelling that all names for the same tag or digest
// share, such as "debian:latest" for "docker.io/library/debian".
func ImageName(name string) (string, error) {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return "", fmt.Errorf("%q is not an image name: %w", name, err)
	}
	return reference.FamiliarString(reference.TagNameOnly(named)), nil
}

// InspectImage describes the image with a name or ID, or returns [ErrNoImage].
func (c *Client) InspectImage(ctx context.Context, name string) (Image, error) {
	info, err := c.api.ImageInspect(ctx, name)
	if errdefs.IsNotFound(err) {
		err = ErrNoImage
	}
	if err != nil {
		return Image{}, fmt.Errorf("inspect image %s: %w", name, err)
	}
	img := Image{ID: info.ID, Tags: info.RepoTags, Layers: info.RootFS.Layers}
	if info.Config != nil {
		img.Labels = info.Config.Labels
	}
	return img, nil
}

// HasImage reports whether the daemon holds an image.
func (c *Client) HasImage(ctx context.Context, name string) (bool, error) {
	_, err := c.InspectImage(ctx, name)
	if errors.Is(err, ErrNoImage) {
		return false, nil
	}
	return err == nil, err
}

// RemoveImage removes a name, and the image with it if that was its last. It
// refuses an image that is in use. One that is already gone is no error.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	_, err := c.api.ImageRemove(ctx, name, image.RemoveOptions{PruneChildren: true})
	if err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("remove image %s: %w", name, err)
	}
	return nil
}

// withImageGrace returns a context that ends imageGrace after ctx does.
func withImageGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-patient.Done():
		case <-time.After(imageGrace):
			cancel()
		}
	})
	return patient, func() { stop(); cancel() }
}

// readImageMessages reads and closes the daemon's account of a pull, build or
// import. It passes on each message, and returns the failure that ends it, if any.
func readImageMessages(body io.ReadCloser, onMessage func(jsonmessage.JSONMessage)) error {
	defer body.Close()
	for dec := json.NewDecoder(body); ; {
		var msg jsonmessage.JSONMessage
		switch err := dec.Decode(&msg); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("read Docker's answer: %w", err)
		case msg.Error != nil:
			return msg.Error
		}
		onMessage(msg)
	}
}
