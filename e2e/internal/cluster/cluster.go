// Package cluster runs a real cluster on loopback, for tests and programs: NATS
// servers, coordinators and nodes, each a process that can be killed, paused and
// cut off. It needs the go and docker commands, and this module's source.
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/testbed"
)

// waitTimeout bounds a wait for a condition. Only a failure takes all of it.
const waitTimeout = 2 * time.Minute

// Options describe a cluster.
type Options struct {
	// Program is the path of the coordinator, which has the runner beside it.
	Program string

	// Servers is the number of NATS servers and of replicas: 1, the default, or 3.
	Servers int

	Coordinators, Nodes int

	// These are added to the command lines of serve and node, and to an
	// environment that has none of the developer's settings.
	CoordinatorFlags, NodeFlags, Env []string

	// Direct leaves out the proxies, which cost time. Nothing can then be cut off.
	Direct bool
}

// A Cluster is safe for concurrent use, except while it is added to or closed.
type Cluster struct {
	AdminKey string

	// Dir has each process's data directory, and its log as NAME.log.
	Dir string

	Servers, Coordinators, Nodes []*Process

	opts    Options
	env     []string
	network *network
}

// Start returns a cluster whose processes have all started.
func Start(ctx context.Context, opts Options) (_ *Cluster, err error) {
	c := &Cluster{AdminKey: rand.Text(), opts: opts, network: newNetwork()}
	c.env = slices.Concat(testbed.Environ(), []string{"BERTH_SECRET_KEY=" + rand.Text() + rand.Text()}, opts.Env)
	if c.Dir, err = os.MkdirTemp("", "berth-cluster-"); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Close())
		}
	}()
	resolved, err := filepath.EvalSymlinks(c.Dir)
	if err != nil {
		return nil, err
	}
	c.Dir = resolved

	if err := c.startServers(ctx, cmp.Or(opts.Servers, 1)); err != nil {
		return nil, err
	}
	for range opts.Coordinators {
		if _, err := c.newCoordinator(nil); err != nil {
			return nil, err
		}
	}
	for range opts.Nodes {
		if _, err := c.newNode(nil); err != nil {
			return nil, err
		}
	}
	if err := startAll(ctx, slices.Concat(c.Coordinators, c.Nodes)); err != nil {
		return nil, err
	}
	if opts.Nodes > 0 {
		err = c.AwaitReady(ctx)
	}
	return c, err
}

func startAll(ctx context.Context, processes []*Process) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, p := range processes {
		group.Go(func() error { return p.Restart(ctx) })
	}
	return group.Wait()
}

// AddNode starts another node, with more flags, and returns once it has joined.
func (c *Cluster) AddNode(ctx context.Context, flags ...string) (*Process, error) {
	p, err := c.newNode(flags)
	if err != nil {
		return nil, err
	}
	return p, p.Restart(ctx)
}

func (c *Cluster) newCoordinator(flags []string) (*Process, error) {
	address, err := c.network.reserve()
	if err != nil {
		return nil, err
	}
	p, err := c.newMember("coordinator", len(c.Coordinators),
		"serve", "--no-node", "--listen", address, "--replicas", strconv.Itoa(len(c.Servers)))
	if err != nil {
		return nil, err
	}
	p.URL, p.Flags = "http://"+address, slices.Concat(c.opts.CoordinatorFlags, flags)
	p.env = append(slices.Clone(p.env), "BERTH_ADMIN_KEY="+c.AdminKey)
	p.started = func(_ context.Context, log []Record) bool {
		return slices.ContainsFunc(log, func(r Record) bool { return r.Msg == "listening" })
	}
	c.Coordinators = append(c.Coordinators, p)
	return p, nil
}

func (c *Cluster) newNode(flags []string) (*Process, error) {
	p, err := c.newMember("node", len(c.Nodes), "node")
	if err != nil {
		return nil, err
	}
	p.Flags = slices.Concat(c.opts.NodeFlags, flags)
	p.started = func(_ context.Context, log []Record) bool {
		i := slices.IndexFunc(log, func(r Record) bool { return r.Msg == "joined" })
		if i >= 0 && p.ID != log[i].Node { // a restart writes nothing that others may be reading
			p.ID = log[i].Node
		}
		return i >= 0
	}
	c.Nodes = append(c.Nodes, p)
	return p, nil
}

// newMember returns a process of Berth's that has its own way to each NATS server.
func (c *Cluster) newMember(kind string, index int, args ...string) (*Process, error) {
	p := c.newProcess(kind, index, c.opts.Program)
	var urls []string
	for _, server := range c.Servers {
		address, err := c.link(p, server, strings.TrimPrefix(server.URL, natsScheme))
		if err != nil {
			return nil, err
		}
		urls = append(urls, natsScheme+address)
	}
	p.args = slices.Concat(args, []string{"--nats", strings.Join(urls, ","), "--data-dir", p.DataDir, "--log-format", "json"})
	return p, nil
}

func (c *Cluster) newProcess(kind string, index int, program string) *Process {
	name := fmt.Sprintf("%s-%d", kind, index+1)
	return &Process{Name: name, DataDir: filepath.Join(c.Dir, name), program: program, env: c.env, network: c.network}
}

// link returns the address at which one process reaches an address of another's.
func (c *Cluster) link(from, to *Process, address string) (string, error) {
	if c.opts.Direct {
		return address, nil
	}
	return c.network.link(from, to, address)
}

// Processes returns the servers, the coordinators and the nodes.
func (c *Cluster) Processes() []*Process { return slices.Concat(c.Servers, c.Coordinators, c.Nodes) }

// Close kills every process, and removes the cluster's containers and files. It
// may be called twice.
func (c *Cluster) Close() error {
	for _, p := range slices.Backward(c.Processes()) {
		p.Kill()
	}
	c.network.close()
	// Docker may still be making a container, which it can't do without the folders.
	ctx := context.Background()
	return errors.Join(c.removeContainers(ctx), os.RemoveAll(c.Dir), c.removeContainers(ctx))
}

// Await polls until done reports true or fails, for two minutes at most.
func Await(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait until %s: %w", what, ctx.Err())
		case <-time.After(50 * time.Millisecond):
		}
	}
}
