package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/build"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/pkg/jsonmessage"
	"github.com/docker/docker/pkg/stdcopy"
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
	img := Image{ID: info.ID, Tags: info.RepoTags}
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

// ProbeImage has the daemon ask an image's registry for it, without pulling.
func (c *Client) ProbeImage(ctx context.Context, name string) error {
	if _, err := c.api.DistributionInspect(ctx, name, ""); err != nil {
		return fmt.Errorf("look up %s in its registry: %w", name, err)
	}
	return nil
}

// PullImage fetches an image from its registry, with no credentials.
func (c *Client) PullImage(ctx context.Context, name string) error {
	messages, err := c.api.ImagePull(ctx, name, image.PullOptions{})
	if err == nil {
		err = readImageMessages(messages, func(string) {})
	}
	if err != nil {
		return fmt.Errorf("pull %s: %w", name, err)
	}
	return nil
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
	err = readImageMessages(resp.Body, func(text string) {
		if m := stepImage.FindStringSubmatch(text); m != nil {
			if last = m[1]; base == "" {
				base = last
			}
		}
		_, _ = io.WriteString(b.Output, text) // A build outlives its log.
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

// An ImageConfig is what an imported image holds besides its files.
type ImageConfig struct {
	Env    map[string]string
	Labels map[string]string
	Cmd    string // the default program, which gets no arguments
}

// ImportImage makes an image of one layer from a tar archive. A cancel stops
// the upload; once that is complete, the daemon's answer is awaited, so that
// no image appears after the call has returned.
func (c *Client) ImportImage(ctx context.Context, tag string, archive io.Reader, config ImageConfig) error {
	var changes []string
	for name, value := range config.Env {
		changes = append(changes, "ENV "+name+"="+strconv.Quote(value))
	}
	for name, value := range config.Labels {
		changes = append(changes, "LABEL "+name+"="+strconv.Quote(value))
	}
	if config.Cmd != "" {
		changes = append(changes, "CMD ["+strconv.Quote(config.Cmd)+"]")
	}
	patient, cancel := withImageGrace(ctx)
	defer cancel()
	source := image.ImportSource{Source: imageUpload{ctx, archive}, SourceName: "-"}
	messages, err := c.api.ImageImport(patient, source, tag, image.ImportOptions{Changes: changes})
	if err == nil {
		err = readImageMessages(messages, func(string) {})
	}
	if err != nil {
		return fmt.Errorf("import %s: %w", tag, err)
	}
	return nil
}

// An imageUpload is a reader that fails once its context is done.
type imageUpload struct {
	ctx context.Context
	r   io.Reader
}

func (u imageUpload) Read(p []byte) (int, error) {
	if err := u.ctx.Err(); err != nil {
		return 0, err
	}
	return u.r.Read(p)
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

// readImageMessages reads and closes the daemon's account of a pull, build or
// import. It passes on the text, and returns the failure that ends it, if any.
func readImageMessages(body io.ReadCloser, onText func(string)) error {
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
		onText(msg.Stream)
	}
}
