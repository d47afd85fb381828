package docker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/cli/cli/config"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/pkg/jsonmessage"
)

// Docker Hub's credentials are stored under an address, not under its name.
const (
	hubName    = "docker.io"
	hubAddress = "https://index.docker.io/v1/"
)

// A PullProgress says how far a pull has come.
type PullProgress struct {
	Layers     int   // that the image is known to have
	Done       int   // of those, the ones that are ready to use
	Downloaded int64 // in bytes
}

// ProbeImage has the daemon ask an image's registry for it, without pulling.
func (c *Client) ProbeImage(ctx context.Context, name string) error {
	return withCredentials(name, func(auth string) error {
		_, err := c.api.DistributionInspect(ctx, name, auth)
		return err
	})
}

// PullImage fetches an image from its registry with the user's credentials, and
// calls onProgress with each piece of news. Its error gives only the cause.
func (c *Client) PullImage(ctx context.Context, name string, onProgress func(PullProgress)) error {
	return withCredentials(name, func(auth string) error {
		messages, err := c.api.ImagePull(ctx, name, image.PullOptions{RegistryAuth: auth})
		if err != nil {
			return err
		}
		layers := pullLayers{}
		return readImageMessages(messages, func(msg jsonmessage.JSONMessage) {
			layers.note(msg)
			onProgress(layers.progress())
		})
	})
}

// withCredentials makes a request to an image's registry. If the credentials
// can't be read it goes without, since a public image needs none, and says so
// only if the request fails.
func withCredentials(name string, request func(auth string) error) error {
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return err
	}
	auth, unread := registryAuth(reference.Domain(named))
	err = request(auth)
	if err != nil && unread != nil {
		return fmt.Errorf("%w (no credentials were sent: %w)", err, unread)
	}
	return err
}

// registryAuth returns what `docker login` stored for a registry, encoded for
// the daemon. It reads the configuration each time, so that a server that runs
// for long sees a later login.
func registryAuth(host string) (string, error) {
	file, err := config.Load(os.Getenv(config.EnvOverrideConfigDir))
	if err != nil {
		return "", err
	}
	if host == hubName {
		host = hubAddress
	}
	// A slash would make the helper's name a path from the working directory,
	// which may be a workspace.
	if strings.Contains(file.CredentialsStore+file.CredentialHelpers[host], "/") {
		return "", errors.New(file.Filename + " names a credential helper by a path")
	}
	found, err := file.GetAuthConfig(host)
	if err != nil {
		return "", err
	}
	return registry.EncodeAuthConfig(registry.AuthConfig{
		Username:      found.Username,
		Password:      found.Password,
		ServerAddress: host,
		IdentityToken: found.IdentityToken,
		RegistryToken: found.RegistryToken,
	})
}

// pullLayers are the layers that the daemon has reported during a pull, by ID.
type pullLayers map[string]pullLayer

type pullLayer struct {
	size, downloaded int64
	done             bool
}

// note takes in one message. The daemon tells a layer's state only in words.
func (layers pullLayers) note(msg jsonmessage.JSONMessage) {
	layer := layers[msg.ID]
	switch msg.Status {
	case "Pulling fs layer":
	case "Downloading":
		if msg.Progress != nil {
			layer.size, layer.downloaded = msg.Progress.Total, msg.Progress.Current
		}
	case "Download complete":
		layer.downloaded = max(layer.downloaded, layer.size)
	case "Pull complete", "Already exists":
		layer.done = true
	default:
		return
	}
	layers[msg.ID] = layer
}

func (layers pullLayers) progress() PullProgress {
	p := PullProgress{Layers: len(layers)}
	for _, layer := range layers {
		p.Downloaded += layer.downloaded
		if layer.done {
			p.Done++
		}
	}
	return p
}
