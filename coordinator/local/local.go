// Package local runs a whole Berth in this process, on a directory of this
// machine: an embedded NATS server for the session's log, and a node for its
// container.
package local

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/dispatch"
	"github.com/berth/berth/coordinator/internal/embedding"
	"github.com/berth/berth/coordinator/internal/eventlog"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/provider"
	"github.com/berth/berth/sandbox"
	"github.com/berth/berth/sandbox/node"
)

// ErrClosed is returned by a [Session] that has been closed.
var ErrClosed = dispatch.ErrClosed

// Options configure a [Session]. The zero value is a new session on the current
// directory, with the defaults.
type Options struct {
	// Dir is the workspace. A resumed session's default is the one it had.
	Dir string

	// Copy has the session work on a copy of Dir, which its sandbox then never
	// sees. See [Session.Diff] and [Session.Apply]. The image must have Git. A
	// session that began on a copy is always resumed on it.
	Copy bool

	// DataDir is where sessions are kept.
	DataDir DataDir

	// EmbeddingCache bounds the bytes of embeddings that DataDir keeps for all
	// its sessions. The default is 2 GiB.
	EmbeddingCache int64

	// Resume is the id of a session to continue, or the start of one.
	Resume string

	// Container chooses the image, its limits, and whether .git is writable.
	Container sandbox.Container

	// Toolchain says where the sandbox's programs come from. By default they are
	// this machine's if the project needs what the default image lacks. A resumed
	// session's default is the one it had.
	Toolchain sandbox.Toolchain

	// Mounts show the sandbox more of this machine's folders, read-only.
	Mounts []sandbox.Mount

	// CacheLimit bounds the bytes of build and download caches that DataDir keeps
	// for all its projects. It is applied when a session closes. The default is 10 GiB.
	CacheLimit int64

	// Network says what the sandbox may reach, and with which secrets.
	Network sandbox.Network

	// Shell is the program, and any arguments, that runs each command with -c.
	// The default is bash.
	Shell []string

	// Env is added to the image's environment. Nothing of the host's is inherited.
	Env map[string]string

	// Limits bound each script.
	Limits bus.Limits

	// Runner is the path of the runner's binary. By default it is
	// $BERTH_RUNNER, or is found beside this program, or on PATH.
	Runner string

	// Progress, unless nil, is told in a few plain lines what is done to set the
	// sandbox up, such as choosing a toolchain or building or pulling an image.
	Progress io.Writer
}

// A Session is a sandbox on a directory, and its stored log. It is a
// [coordinator.Executor]. Only one process can have a session open.
type Session struct {
	info     Info
	log      *infoLog
	executor *dispatch.Executor
	copier   *copier // nil unless the session works on a copy
	vectors  *embedding.Dir

	closers []func() error // in the order of opening
	close   func() error
}

// Open starts a session, and returns when its sandbox is ready. The first use
// of the default image on a machine builds it, which takes a minute or two.
func Open(ctx context.Context, opts Options) (*Session, error) {
	if err := opts.Limits.Validate(); err != nil {
		return nil, err
	}
	folder, info, err := opts.locate()
	if err != nil {
		return nil, err
	}
	dataDir, err := opts.DataDir.Path()
	if err != nil {
		return nil, err
	}
	s := &Session{info: info, vectors: embedding.NewDir(filepath.Join(dataDir, "embeddings"), opts.EmbeddingCache)}
	s.close = sync.OnceValue(s.closeAll)
	if err := s.open(ctx, folder, opts); err != nil {
		err = errors.Join(err, s.Close())
		if opts.Resume == "" && opts.Copy {
			err = errors.Join(err, node.Purge(context.WithoutCancel(ctx), folder.id(), folder.sandboxDir()))
		}
		if opts.Resume == "" {
			err = errors.Join(err, os.RemoveAll(string(folder))) // no script has run in it
		}
		return nil, err
	}
	return s, nil
}

func (s *Session) open(ctx context.Context, folder folder, opts Options) error {
	egress, err := node.NewEgress(opts.Network)
	if err != nil {
		return err
	}
	env, err := egress.Env(opts.Env)
	if err != nil {
		return err
	}
	store, err := folder.openStore()
	if err != nil {
		return err
	}
	s.closers = append(s.closers, store.Close)
	if opts.Resume == "" {
		err = folder.save(s.info)
	} else { // another run may have ended since the info was read
		dir := s.info.Dir
		s.info, err = folder.load()
		s.info.Dir = dir
	}
	if err != nil {
		return err
	}

	// The coordinator and the node are separate clients, as in a cluster.
	coordinatorConn, err := s.connect(store)
	if err != nil {
		return err
	}
	nodeConn, err := s.connect(store)
	if err != nil {
		return err
	}
	log, err := eventlog.Open(ctx, coordinatorConn, s.info.ID)
	if err != nil {
		return err
	}

	alias, _ := filepath.Abs(opts.Dir)
	if resolved, _ := realPath(alias); resolved != s.info.Dir {
		alias = ""
	}
	project, err := node.OpenProject(ctx, node.ProjectOptions{
		Dir: s.info.Dir, Alias: alias, DataDir: folder.dataDir(), Image: opts.Container.Image,
		Toolchain: opts.toolchain(s.info), Mounts: opts.Mounts, CacheLimit: opts.CacheLimit, Progress: opts.Progress,
	})
	if err != nil {
		return err
	}
	s.closers = append(s.closers, project.Close)
	s.info.Toolchain = project.Toolchain()
	s.log = &infoLog{Log: log, folder: folder, info: s.info}

	n, err := node.Open(ctx, nodeConn, node.Options{
		Installation: filepath.Dir(string(folder)), Runner: opts.Runner, Progress: opts.Progress,
	})
	if err != nil {
		return err
	}
	s.closers = append(s.closers, n.Close)

	spec := node.Spec{
		Session: s.info.ID, Dir: folder.sandboxDir(), Workspace: s.info.Dir,
		Egress: egress, Project: project, Container: opts.Container,
	}
	if s.info.Copy {
		spec.Workspace = folder.copyDir()
		s.copier = newCopier(coordinatorConn, n, folder, project, opts.Container)
		s.closers = append(s.closers, s.copier.close)
		if opts.Resume == "" {
			err = s.copier.create(ctx, s.info.Dir)
		} else {
			err = s.copier.check()
		}
		if err != nil {
			return err
		}
	}
	settings := protocol.Settings{Shell: opts.Shell, Env: env, Limits: opts.Limits}
	if len(settings.Shell) == 0 {
		settings.Shell = []string{"bash"}
	}
	s.executor = dispatch.New(coordinatorConn, sessionNode{n, spec}, settings)
	s.closers = append(s.closers, s.executor.Close)
	if err := s.executor.Start(ctx); err != nil {
		return err
	}
	return folder.save(s.info) // Only now does a session change its directory or toolchain.
}

// toolchain returns the one to ask for. A resumed session keeps its own, so that
// a script can't choose another by the files that it leaves.
func (o Options) toolchain(info Info) sandbox.Toolchain {
	if o.Resume == "" || o.Container.Image != "" || o.Toolchain != "" && o.Toolchain != sandbox.ToolchainAuto {
		return o.Toolchain
	}
	return cmp.Or(info.Toolchain, sandbox.ToolchainImage)
}

func (s *Session) connect(store *embedded.Store) (*nats.Conn, error) {
	conn, err := store.Connect()
	if err == nil {
		s.closers = append(s.closers, func() error { conn.Close(); return nil })
	}
	return conn, err
}

// ID returns the id to resume the session with.
func (s *Session) ID() string { return s.info.ID }

// Dir returns the workspace's absolute path, with links resolved. For a session
// on a copy, it is the original.
func (s *Session) Dir() string { return s.info.Dir }

// Log returns the session's log, for [coordinator.Options]. One agent at a time
// may use it.
func (s *Session) Log() coordinator.Log { return s.log }

// Execute implements [coordinator.Executor]. A sandbox that has died is
// replaced, with its files.
func (s *Session) Execute(ctx context.Context, job coordinator.Job) (coordinator.Result, error) {
	return s.executor.Execute(ctx, job)
}

// CacheEmbeddings returns an embedder that asks e only for the texts that no
// session in the data directory has had it embed. An agent on this session does
// that with its [coordinator.Options.Embedder] by itself.
func (s *Session) CacheEmbeddings(e provider.Embedder) provider.Embedder {
	return embedding.Cached(e, s.vectors)
}

// Close removes the container, with all that runs in it, and releases the
// session. Its log and files stay. Close may be called twice.
func (s *Session) Close() error { return s.close() }

func (s *Session) closeAll() error {
	var errs []error
	for _, closer := range slices.Backward(s.closers) {
		errs = append(errs, closer())
	}
	return errors.Join(errs...)
}

// sessionNode is a node that starts one session's sandboxes.
type sessionNode struct {
	*node.Node
	spec node.Spec
}

func (n sessionNode) Start(ctx context.Context, id protocol.SandboxID) (map[string]string, error) {
	return nil, n.Node.Start(ctx, id, n.spec)
}

// Poll never says that a sandbox is gone, since in one process the node's own
// notice of that can't be lost.
func (n sessionNode) Poll(context.Context, protocol.SandboxID) (control.Polled, error) {
	if n.spec.Egress == nil {
		return control.Polled{}, nil
	}
	return control.Polled{Egress: n.spec.Egress.Drain()}, nil
}
