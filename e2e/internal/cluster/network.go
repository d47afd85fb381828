package cluster

import (
	"context"
	"io"
	"net"
	"sync"

	"github.com/berth/berth/internal/port"
)

// A network is a cluster's loopback ports, and the proxies between its processes.
type network struct {
	life    context.Context
	end     context.CancelFunc
	proxies sync.WaitGroup

	mu       sync.Mutex
	changed  *sync.Cond
	cutOff   map[*Process]bool
	reserved []io.Closer
}

func newNetwork() *network {
	n := &network{cutOff: map[*Process]bool{}}
	n.changed = sync.NewCond(&n.mu)
	n.life, n.end = context.WithCancel(context.Background())
	return n
}

// reserve returns an address that a process can listen on in every run.
func (n *network) reserve() (string, error) {
	r, err := port.Reserve()
	if err != nil {
		return "", err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reserved = append(n.reserved, r)
	return r.String(), nil
}

// link returns the address of a proxy for target, which passes nothing while
// either process is cut off.
func (n *network) link(from, to *Process, target string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(n.life, func() { listener.Close() })
	whole := func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		for (n.cutOff[from] || n.cutOff[to]) && n.life.Err() == nil {
			n.changed.Wait()
		}
	}
	n.proxies.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			n.proxies.Go(func() { n.carry(conn, target, whole) })
		}
	})
	return listener.Addr().String(), nil
}

// carry joins a connection to target. whole returns when the way is not cut.
func (n *network) carry(near net.Conn, target string, whole func()) {
	defer near.Close()
	whole()
	far, err := new(net.Dialer).DialContext(n.life, "tcp", target)
	if err != nil {
		return
	}
	hangUp := func() { near.Close(); far.Close() }
	defer context.AfterFunc(n.life, hangUp)()
	var directions sync.WaitGroup
	for to, from := range map[net.Conn]net.Conn{near: far, far: near} {
		directions.Go(func() {
			_, _ = io.Copy(to, heldReader{from, whole}) // any end is passed on alike
			hangUp()
		})
	}
	directions.Wait()
}

// A heldReader keeps back what it has read, even an end, until wait returns.
type heldReader struct {
	r    io.Reader
	wait func()
}

func (h heldReader) Read(p []byte) (int, error) {
	defer h.wait()
	return h.r.Read(p)
}

func (n *network) cut(p *Process) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cutOff[p] = true
}

func (n *network) heal(p *Process) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.cutOff, p)
	n.changed.Broadcast()
}

func (n *network) close() {
	n.mu.Lock()
	n.end()
	n.changed.Broadcast()
	for _, r := range n.reserved {
		r.Close()
	}
	n.reserved = nil
	n.mu.Unlock()
	n.proxies.Wait()
}
