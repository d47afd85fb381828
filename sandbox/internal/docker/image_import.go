package docker

import (
	"context"
	"fmt"
	"io"
	"strconv"

	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/pkg/jsonmessage"
)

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
		err = readImageMessages(messages, func(jsonmessage.JSONMessage) {})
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
