package sandbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/sandbox/internal/docker"
	"github.com/berth/berth/sandbox/internal/imagebuild"
)

const runnerPath = "/berth/runner"

// A sandbox is a started container and its relay.
type sandbox struct {
	container string
	relay     *relay
	wait      func() (exitCode int, err error)
	gone      chan struct{}
}

// launch starts a sandbox, or leaves no container behind.
func (n *Node) launch(ctx context.Context, id bus.SandboxID, spec Spec) (*sandbox, error) {
	config, err := n.configure(id, spec)
	if err != nil {
		return nil, err
	}
	s := &sandbox{gone: make(chan struct{})}
	if s.container, err = n.create(ctx, config); err != nil {
		return nil, err
	}

	// From here on, cancelling would leave it unknown whether the container runs.
	ctx, cancel := context.WithTimeout(n.ctx, dockerTimeout)
	defer cancel()
	if s.relay, err = openRelay(id, spec, n.gate, n.main); err != nil {
		return nil, errors.Join(err, n.docker.RemoveContainer(ctx, s.container))
	}
	s.wait = n.docker.WatchContainer(n.ctx, s.container)
	if err := n.docker.StartContainer(ctx, s.container); err != nil {
		s.relay.close()
		n.background.Go(func() { _, _ = s.wait() })
		return nil, errors.Join(err, n.docker.RemoveContainer(ctx, s.container))
	}
	return s, nil
}

// configure prepares the sandbox's folders, and describes its container.
func (n *Node) configure(id bus.SandboxID, spec Spec) (docker.Sandbox, error) {
	spec, err := spec.resolve()
	if err != nil {
		return docker.Sandbox{}, err
	}
	mounts, owner, err := workspaceMounts(spec)
	if err != nil {
		return docker.Sandbox{}, err
	}
	own, err := prepareFolders(spec.Dir, owner)
	if err != nil {
		return docker.Sandbox{}, fmt.Errorf("prepare the sandbox's folders: %w", err)
	}
	return docker.Sandbox{
		Name:     containerName(spec.Session),
		Labels:   map[string]string{labelSandbox: string(id), labelSession: spec.Session, labelInstallation: n.opts.Installation},
		Image:    spec.Image,
		Runtime:  spec.Runtime,
		Command:  []string{runnerPath, "serve", string(id), patience.String()},
		Hostname: hostname,
		Dir:      bus.WorkspaceDir,
		UID:      owner.uid,
		GID:      owner.gid,
		Mounts:   append(append(mounts, own...), docker.Mount{Source: n.opts.Runner, Target: runnerPath, ReadOnly: true}),
		Memory:   spec.Memory,
		CPUs:     spec.CPUs,
		Pids:     spec.Pids,
	}, nil
}

// create makes the container. It first tries, since the image is nearly always
// there and the name free, and mends each obstacle once.
func (n *Node) create(ctx context.Context, config docker.Sandbox) (string, error) {
	try := func() (string, error) {
		ctx, cancel := context.WithTimeout(n.ctx, dockerTimeout)
		defer cancel()
		return n.docker.CreateSandbox(ctx, config)
	}
	container, err := try()
	if errors.Is(err, docker.ErrNoImage) {
		if err := n.obtainImage(ctx, config.Image); err != nil {
			return "", err
		}
		container, err = try()
	}
	if errors.Is(err, docker.ErrNameTaken) {
		if err := n.docker.RemoveContainer(ctx, config.Name); err != nil {
			return "", err
		}
		container, err = try()
	}
	return container, err
}

// obtainImage builds the default image. Any other is the user's to provide: a
// mistyped name must not fetch and run a stranger's.
func (n *Node) obtainImage(ctx context.Context, image string) error {
	if !isDefaultImage(image) {
		return missingImage(image)
	}
	return imagebuild.Ensure(ctx, n.docker, imagebuild.Options{Tag: DefaultImage, Progress: n.opts.Progress})
}

func containerName(session string) string { return "berth-" + session }

func isDefaultImage(image string) bool {
	return image == DefaultImage || image == DefaultImage+":latest"
}

func missingImage(image string) error {
	return fmt.Errorf("there is no image %q in Docker: run `docker pull %[1]s`, or build it with `coordinator image build --image %[1]s`", image)
}
