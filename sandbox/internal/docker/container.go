package docker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/mount"
)

// ErrNameTaken reports that another container has the wanted name.
var ErrNameTaken = errors.New("the container's name is taken")

// A Sandbox is what varies between hardened containers.
type Sandbox struct {
	Name     string
	Labels   map[string]string
	Image    string
	Runtime  string
	Command  []string
	Env      []string // added to the image's
	Hostname string
	Dir      string
	UID, GID int
	Mounts   []Mount

	Memory int64
	CPUs   float64
	Pids   int64
}

// A Mount shows a host path in a container.
type Mount struct {
	Source, Target string
	ReadOnly       bool
}

// CreateSandbox creates a container with no network, no capabilities, no way
// to gain privileges and a read-only root. Docker removes it when it exits.
func (c *Client) CreateSandbox(ctx context.Context, s Sandbox) (id string, err error) {
	config := &container.Config{
		Image:       s.Image,
		Labels:      s.Labels,
		Entrypoint:  s.Command,
		Cmd:         []string{},
		Env:         s.Env,
		Hostname:    s.Hostname,
		WorkingDir:  s.Dir,
		User:        fmt.Sprintf("%d:%d", s.UID, s.GID),
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},

		// This halves the start, and the loopback interface remains.
		NetworkDisabled: true,
	}
	host := &container.HostConfig{
		AutoRemove:     true,
		Runtime:        s.Runtime,
		NetworkMode:    "none",
		IpcMode:        container.IPCModePrivate,
		ReadonlyRootfs: true,
		CapDrop:        []string{"ALL"},
		SecurityOpt:    []string{"no-new-privileges"},
		Init:           new(false),
		LogConfig:      container.LogConfig{Type: "none"},
		Resources: container.Resources{
			Memory:     s.Memory,
			MemorySwap: s.Memory, // the total, so no swap
			NanoCPUs:   int64(s.CPUs * 1e9),
			PidsLimit:  &s.Pids,
			Ulimits:    []*container.Ulimit{{Name: "core"}},
		},
	}
	for _, m := range s.Mounts {
		host.Mounts = append(host.Mounts, mount.Mount{
			Type: mount.TypeBind, Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly,
		})
	}

	created, err := c.api.ContainerCreate(ctx, config, host, nil, nil, s.Name)
	switch {
	case errdefs.IsNotFound(err):
		return "", ErrNoImage
	case errdefs.IsConflict(err):
		return "", ErrNameTaken
	case err != nil:
		return "", fmt.Errorf("create the container: %w", err)
	}
	return created.ID, nil
}

// StartContainer starts a created container.
func (c *Client) StartContainer(ctx context.Context, id string) error {
	if err := c.api.ContainerStart(ctx, id, container.StartOptions{}); err != nil {
		return fmt.Errorf("start the container: %w", err)
	}
	return nil
}

// WatchContainer returns a function that waits until the container has been
// removed, and gives its exit code. The watch has begun by the time it returns.
func (c *Client) WatchContainer(ctx context.Context, id string) (wait func() (exitCode int, err error)) {
	exits, errs := c.api.ContainerWait(ctx, id, container.WaitConditionRemoved)
	return func() (int, error) {
		select {
		case exit := <-exits:
			return int(exit.StatusCode), nil
		case err := <-errs:
			return 0, err
		}
	}
}

// RemoveContainer kills and removes a container, given its id or name, and
// returns when it is gone. One that doesn't exist is no error.
func (c *Client) RemoveContainer(ctx context.Context, id string) error {
	err := c.api.ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsConflict(err) { // Docker is already removing it
		_, err = c.WatchContainer(ctx, id)()
	}
	if err != nil && !errdefs.IsNotFound(err) {
		return fmt.Errorf("remove container %s: %w", id, err)
	}
	return nil
}

// NeverStarted lists the containers with the given label that were created
// before the given time and have not been started.
func (c *Client) NeverStarted(ctx context.Context, label, value string, before time.Time) ([]string, error) {
	list, err := c.api.ContainerList(ctx, container.ListOptions{
		All:     true,
		Filters: filters.NewArgs(filters.Arg("label", label+"="+value), filters.Arg("status", "created")),
	})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	var ids []string
	for _, item := range list {
		if time.Unix(item.Created, 0).Before(before) {
			ids = append(ids, item.ID)
		}
	}
	return ids, nil
}

// A Listed container is one that [Client.Labelled] found.
type Listed struct {
	ID     string
	Labels map[string]string

	// Alive says that it has been started, and has not exited.
	Alive bool
}

// Labelled lists the containers with the given label, in any state.
func (c *Client) Labelled(ctx context.Context, label, value string) ([]Listed, error) {
	list, err := c.api.ContainerList(ctx, container.ListOptions{All: true, Filters: filters.NewArgs(filters.Arg("label", label+"="+value))})
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	found := make([]Listed, len(list))
	for i, item := range list {
		found[i] = Listed{ID: item.ID, Labels: item.Labels, Alive: item.State == container.StateRunning || item.State == container.StatePaused}
	}
	return found, nil
}

// Rejected reports whether err is Docker's refusal of a setting.
func Rejected(err error) bool { return errdefs.IsInvalidArgument(err) }
