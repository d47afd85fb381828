// Package runner owns all that happens inside a sandbox. It is PID 1 there: it
// takes jobs from its node's socket, runs each script in a worker process that
// it can kill, and starts the scripts' commands.
package runner

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/unixsock"
	"github.com/berth/berth/runner/internal/courier"
	"github.com/berth/berth/runner/internal/finder"
	"github.com/berth/berth/runner/internal/gateway"
	"github.com/berth/berth/runner/internal/ipc"
	"github.com/berth/berth/runner/internal/job"
	"github.com/berth/berth/runner/internal/proc"
	"github.com/berth/berth/runner/internal/transfer"
	"github.com/berth/berth/runner/internal/workcopy"
	"github.com/berth/berth/runner/internal/worker"
)

const (
	reconnectWait = 100 * time.Millisecond

	// mountedAt is this program's path in a sandbox.
	mountedAt = "/berth/runner"
)

var errUsage = errors.New("this program runs inside Berth's containers, where the coordinator starts it")

// Main runs the runner with the arguments that a node gives it: "serve", the
// sandbox's id, and how long to outlive the node.
func Main(args []string) error {
	if len(args) == 1 && args[0] == ipc.WorkerArg {
		return worker.Main()
	}
	if len(args) == 1 && args[0] == ipc.SearchArg && os.Getppid() == 1 {
		return finder.Main()
	}
	if len(args) == 2 && args[0] == transfer.Arg {
		return transfer.Main(args[1])
	}
	if len(args) == 2 && args[0] == courier.Arg && os.Getppid() == 1 {
		return courier.Main(args[1])
	}
	if len(args) > 0 && args[0] == workcopy.Arg && os.Args[0] == mountedAt {
		return workcopy.Main(args[1:])
	}
	// Anywhere but in a container of its own, it would run scripts unconfined.
	if len(args) != 3 || args[0] != "serve" || os.Getpid() != 1 {
		return errUsage
	}
	patience, err := time.ParseDuration(args[2])
	if err != nil {
		return errUsage
	}
	return serve(protocol.SandboxID(args[1]), patience)
}

// serve takes jobs until the node has been away for longer than patience.
// Returning ends the container, and every process in it.
func serve(id protocol.SandboxID, patience time.Duration) error {
	procs, err := proc.NewTable()
	if err != nil {
		return err
	}
	defer procs.Close()
	if err := harden(); err != nil {
		return err
	}

	connected, lost := make(chan struct{}, 1), make(chan struct{})
	announce := func(*nats.Conn) {
		select {
		case connected <- struct{}{}:
		default:
		}
	}
	conn, err := nats.Connect("",
		nats.SetCustomDialer(unixsock.Dialer(protocol.SocketPath)), nats.SkipHostLookup(),
		nats.Token(rand.Text()), // after a break, it shows the node that no command has taken this place
		nats.RetryOnFailedConnect(true), nats.ReconnectWait(reconnectWait), nats.ReconnectJitter(0, 0),
		nats.MaxReconnects(int(patience/reconnectWait)),
		nats.ReconnectBufSize(-1), // results are asked for again, and the rest is stale
		nats.ConnectHandler(announce), nats.ReconnectHandler(announce),
		nats.ClosedHandler(func(*nats.Conn) { close(lost) }))
	if err != nil {
		return fmt.Errorf("connect to the node: %w", err)
	}
	defer conn.Close()

	s := newServer(procs, job.NewPool(procs))
	way, err := gateway.Listen(gateway.Address, protocol.EgressSocketPath, s.refused)
	if err != nil {
		return err
	}
	defer way.Close()
	if err := courier.Serve(conn, id, procs); err != nil {
		return err
	}
	if s.link, err = protocol.LinkToCoordinator(conn, id, s.receive); err != nil {
		return err
	}
	for {
		select {
		case <-connected:
			s.greet()
		case <-lost:
			return fmt.Errorf("the node has been away for %s", patience)
		}
	}
}
