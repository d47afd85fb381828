// Package courier owns the runner's part in snapshots. For each order from the
// node it starts a process that packs or unpacks the session's files, and hands
// that the connection, so none of their bytes pass through the runner.
package courier

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/snapwire"
	"github.com/berth/berth/runner/internal/proc"
)

// Arg is the runner's argument that leads to [Main].
const Arg = "snapshot"

// grace lets a process that the node has hung up on put back the modes that it changed.
const grace = 2 * time.Second

type courier struct {
	procs   *proc.Table
	token   string // of the last order that was taken
	process *proc.Process
}

// Serve takes the node's orders, one at a time, for as long as conn is open.
func Serve(conn *nats.Conn, id protocol.SandboxID, procs *proc.Table) error {
	c := &courier{procs: procs}
	_, err := conn.Subscribe(snapwire.Subject(string(id)), func(msg *nats.Msg) {
		var order snapwire.Order
		if json.Unmarshal(msg.Data, &order) == nil && order.Token != c.token {
			c.stop()
			if order.Op != "" {
				c.take(order)
			}
		}
	})
	if err != nil {
		return fmt.Errorf("listen for the node's orders: %w", err)
	}
	return nil
}

// take leaves it to the node to repeat an order, if it can't connect.
func (c *courier) take(order snapwire.Order) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: snapwire.SocketPath})
	if err != nil {
		return
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, order.Token); err != nil {
		return
	}
	c.token = order.Token
	if c.process, err = c.start(order.Op, conn); err != nil {
		_ = snapwire.New(conn).Finish(err) // or else the node has given up
	}
}

func (c *courier) start(op snapwire.Op, conn *net.UnixConn) (*proc.Process, error) {
	socket, err := conn.File()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return c.procs.Start(proc.Spec{
		Path:  "/proc/self/exe",
		Args:  []string{"runner", Arg, string(op)},
		Dir:   "/",
		Files: []*os.File{socket, os.Stdout, os.Stderr},

		Unstoppable: true, // or a command's stray signal would hang a snapshot
	})
}

func (c *courier) stop() {
	if c.process == nil {
		return
	}
	select {
	case <-c.process.Done():
	case <-time.After(grace):
		c.process.Kill()
	}
	c.process = nil
}
