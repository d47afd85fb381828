// Package docker owns the conversation with the Docker daemon. It is the only
// package that imports Docker's own, and none of their types leave it.
package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/docker/docker/client"
)

// pingTimeout bounds the wait for a daemon that accepts but doesn't answer.
const pingTimeout = 15 * time.Second

// A Client talks to one Docker daemon. It is safe for concurrent use.
type Client struct {
	api *client.Client
}

// Connect reaches the daemon that DOCKER_HOST and its companions name, or the
// local one, and agrees on an API version with it.
func Connect(ctx context.Context) (*Client, error) {
	api, err := client.NewClientWithOpts(client.FromEnv)
	if err != nil {
		return nil, fmt.Errorf("can't use the Docker settings; check DOCKER_HOST and DOCKER_CERT_PATH: %w", err)
	}
	pingCtx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	ping, err := api.Ping(pingCtx)
	if err != nil {
		_ = api.Close() // It only drops idle connections.
		if ctx.Err() != nil {
			return nil, fmt.Errorf("connect to Docker: %w", ctx.Err())
		}
		return nil, unreachable(api.DaemonHost(), err)
	}
	api.NegotiateAPIVersionPing(ping)
	return &Client{api: api}, nil
}

// unreachable turns a failed ping into advice.
func unreachable(host string, err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to use Docker at %s: run `sudo usermod -aG docker $USER` and log in again", host)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer from Docker at %s within %s: restart Docker", host, pingTimeout)
	case client.IsErrConnectionFailed(err):
		return fmt.Errorf("can't reach Docker at %s: install and start Docker, or set DOCKER_HOST", host)
	default:
		return fmt.Errorf("can't use Docker at %s; check DOCKER_HOST: %w", host, err)
	}
}

// Close releases the client's connections. It can be called twice.
func (c *Client) Close() error {
	return c.api.Close()
}

// Sockets returns the paths at which this machine's engine may be controlled.
func Sockets() []string {
	sockets := []string{"/var/run/docker.sock", "/run/docker.sock", "/run/containerd/containerd.sock"}
	if path, ok := strings.CutPrefix(os.Getenv(client.EnvOverrideHost), "unix://"); ok {
		sockets = append(sockets, path)
	}
	return sockets
}
