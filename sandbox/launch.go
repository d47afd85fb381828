package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/sandbox/internal/docker"
	"github.com/berth/berth/sandbox/internal/relay"
)

// Labels on containers. Every one has the first.
const (
	labelSandbox      = "berth.sandbox"
	labelSession      = "berth.session"      // a Node's
	labelInstallation = "berth.installation" // a Node's
	labelNode         = "berth.node"         // a Host's
)

const (
	runnerPath = "/berth/runner"
	exitKilled = 128 + 9

	// dockerTimeout bounds a step that must not be cancelled halfway.
	dockerTimeout = time.Minute
)

// A launcher starts containers and their relays, for a [Node] or a [Host].
type launcher struct {
	runner   string
	progress io.Writer
	main     *nats.Conn
	docker   *docker.Client
	gate     *relay.Gate

	stop       context.CancelFunc
	ctx        context.Context // ends with close
	background sync.WaitGroup
}

func newLauncher(ctx context.Context, main *nats.Conn, runner string, progress io.Writer) (_ *launcher, err error) {
	l := &launcher{main: main, progress: cmp.Or(progress, io.Discard)}
	if l.runner, err = findRunner(runner); err != nil {
		return nil, err
	}
	if l.docker, err = docker.Connect(ctx); err != nil {
		return nil, err
	}
	if l.gate, err = relay.OpenGate(); err != nil {
		return nil, errors.Join(err, l.docker.Close())
	}
	l.ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	return l, nil
}

// close stops watching containers, and leaves them running.
func (l *launcher) close() error {
	l.stop()
	l.background.Wait()
	l.gate.Close()
	return l.docker.Close()
}

// A plan is all that it takes to start a sandbox.
type plan struct {
	id     protocol.SandboxID // what the runner calls itself
	name   string
	labels map[string]string
	Container

	dir    string
	owner  user
	mounts []docker.Mount    // the workspace, and all else besides the folders in dir
	env    map[string]string // added to the image's

	// imageFiles, unless nil, is a tar archive to make the image from if Docker lacks it.
	imageFiles []byte

	// patience is how long the runner outlives its node.
	patience time.Duration

	// ca is the certificate that commands are to trust, if any.
	ca []byte

	// connect, unless nil, readies the relay before the runner starts.
	connect func(*relay.Relay) error
}

// A sandbox is a started container and its relay.
type sandbox struct {
	container string
	relay     *relay.Relay

	// exited is closed when the container is gone, or the launcher has closed.
	// The relay is closed by then, and these say how it ended.
	exited chan struct{}
	code   int
	lost   error
}

// launch starts a sandbox, or leaves no container behind.
func (l *launcher) launch(ctx context.Context, p plan) (*sandbox, error) {
	config, err := l.configure(p)
	if err != nil {
		return nil, err
	}
	container, err := l.create(ctx, config, p.imageFiles)
	if err != nil {
		return nil, err
	}

	// From here on, cancelling would leave it unknown whether the container runs.
	ctx, cancel := context.WithTimeout(l.ctx, dockerTimeout)
	defer cancel()
	s, err := l.watch(container, p.id, p.dir, "")
	if err != nil {
		return nil, errors.Join(err, l.docker.RemoveContainer(ctx, container))
	}
	err = offerCA(p.dir, p.ca)
	if err == nil && p.connect != nil {
		err = p.connect(s.relay)
	}
	if err == nil {
		err = l.docker.StartContainer(ctx, container)
	}
	if err != nil {
		s.relay.Close()
		return nil, errors.Join(err, l.docker.RemoveContainer(ctx, container))
	}
	return s, nil
}

// watch opens a container's relay, and closes it when the container is gone.
func (l *launcher) watch(container string, id protocol.SandboxID, dir, pin string) (*sandbox, error) {
	r, err := relay.Open(relay.Config{Main: l.main, Gate: l.gate, ID: id, Dir: runDir(dir), Pin: pin})
	if err != nil {
		return nil, err
	}
	s := &sandbox{container: container, relay: r, exited: make(chan struct{})}
	wait := l.docker.WatchContainer(l.ctx, container)
	l.background.Go(func() {
		defer close(s.exited)
		s.code, s.lost = wait()
		r.Close()
	})
	return s, nil
}

// reason says why a sandbox has exited.
func (s *sandbox) reason() string {
	if s.lost != nil {
		return fmt.Sprintf("Docker lost track of its container: %v", s.lost)
	}
	reason := fmt.Sprintf("its container exited with code %d", s.code)
	if s.code == exitKilled {
		reason += ", as it does when it is killed or out of memory (--memory)"
	}
	return reason
}

// configure prepares the sandbox's folders, and describes its container.
func (l *launcher) configure(p plan) (docker.Sandbox, error) {
	if err := checkRunnerMode(l.runner, p.owner); err != nil {
		return docker.Sandbox{}, err
	}
	own, err := prepareFolders(p.dir, p.owner)
	if err != nil {
		return docker.Sandbox{}, fmt.Errorf("prepare the sandbox's folders: %w", err)
	}
	mounts, err := completeMounts(slices.Concat(p.mounts, own, []docker.Mount{{Source: l.runner, Target: runnerPath, ReadOnly: true}}), p.dir, p.owner)
	if err != nil {
		return docker.Sandbox{}, err
	}
	var env []string
	for name, value := range p.env {
		env = append(env, name+"="+value)
	}
	return docker.Sandbox{
		Name:     p.name,
		Labels:   p.labels,
		Image:    p.Image,
		Runtime:  p.Runtime,
		Command:  []string{runnerPath, "serve", string(p.id), p.patience.String()},
		Hostname: hostname,
		Dir:      protocol.WorkspaceDir,
		UID:      p.owner.uid,
		GID:      p.owner.gid,
		Mounts:   mounts,
		Env:      env,
		Memory:   p.Memory,
		CPUs:     p.CPUs,
		Pids:     p.Pids,
	}, nil
}

// create makes the container. It first tries, since the image is nearly always
// there and the name free, and mends each obstacle once.
func (l *launcher) create(ctx context.Context, config docker.Sandbox, imageFiles []byte) (string, error) {
	try := func() (string, error) {
		ctx, cancel := context.WithTimeout(l.ctx, dockerTimeout)
		defer cancel()
		return l.docker.CreateSandbox(ctx, config)
	}
	container, err := try()
	if errors.Is(err, docker.ErrNoImage) {
		if imageFiles != nil {
			err = l.docker.ImportImage(ctx, config.Image, bytes.NewReader(imageFiles), docker.ImageConfig{})
		} else {
			err = l.obtainImage(ctx, config.Image)
		}
		if err != nil {
			return "", err
		}
		container, err = try()
	}
	if errors.Is(err, docker.ErrNameTaken) {
		if err := l.docker.RemoveContainer(ctx, config.Name); err != nil {
			return "", err
		}
		container, err = try()
	}
	return container, err
}

func containerName(id string) string { return "berth-" + id }
