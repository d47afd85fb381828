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
	"github.com/docker/docker/pkg/jsonmessage"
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
			if last = m[1]; base == "" {
				base = last
			}
		}
		_, _ = io.WriteString(b.Output, msg.Stream) // A build outlives its log.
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
