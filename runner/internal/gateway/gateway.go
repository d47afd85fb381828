// Package gateway is the sandbox's side of network egress: an HTTP proxy address
// on the container's loopback that forwards to the node, and the environment that
// points programs at it.
//
// It enforces nothing. The node decides what may leave the sandbox.
package gateway

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
)

// Address is where the gateway listens in every sandbox. Its port is below
// those that Linux hands out, and no well-known program uses it.
const Address = "127.0.0.1:23784"

const (
	// maxConnections is how many connections are served at once. More wait in the
	// listener's backlog.
	maxConnections = 512

	maxRefusal  = 1000
	headTimeout = time.Minute
	acceptRetry = 50 * time.Millisecond
)

// A stream is a connection whose directions can end separately.
type stream interface {
	net.Conn
	CloseWrite() error
}

// A Gateway carries proxy connections to the node.
type Gateway struct {
	listener *net.TCPListener
	socket   string
	refused  func(line string)

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Listen serves address, with the node's proxy at socket. When the node refuses
// a client that is still there, refused gets the reason before the client gets
// the response.
func Listen(address, socket string, refused func(line string)) (*Gateway, error) {
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, fmt.Errorf("listen for proxy connections: %w", err)
	}
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(at))
	if err != nil {
		return nil, fmt.Errorf("listen for proxy connections: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	g := &Gateway{listener: listener, socket: socket, refused: refused, stop: stop}
	g.running.Go(func() { g.accept(ctx) })
	return g, nil
}

// Close ends every connection, and waits until they are gone.
func (g *Gateway) Close() {
	g.stop()
	g.listener.Close()
	g.running.Wait()
}

func (g *Gateway) accept(ctx context.Context) {
	slots := make(chan struct{}, maxConnections)
	for ctx.Err() == nil {
		client, err := g.listener.AcceptTCP()
		if err != nil { // The listener is closed, or descriptors have run out for now.
			select {
			case <-time.After(acceptRetry):
			case <-ctx.Done():
			}
			continue
		}
		slots <- struct{}{} // Close ends every connection, so this can't block it
		g.running.Go(func() {
			defer func() { <-slots }()
			g.serve(ctx, client)
		})
	}
}

// serve forwards one request or tunnel, to a server in the sandbox or else to the
// node.
func (g *Gateway) serve(ctx context.Context, client stream) {
	defer client.Close()
	defer context.AfterFunc(ctx, func() { client.Close() })()

	fromClient := bufio.NewReader(client)
	_ = client.SetReadDeadline(time.Now().Add(headTimeout)) // every socket takes deadlines
	req, err := readRequest(fromClient)
	if err != nil {
		reject(client, http.StatusBadRequest, "This is the sandbox's HTTP proxy, and that is not a request for it: "+err.Error())
		return
	}
	_ = client.SetReadDeadline(time.Time{})

	server, inside := g.dialInside(ctx, req)
	if !inside {
		server, err = dial(ctx, "unix", g.socket)
		if err != nil {
			const line = "The sandbox's network proxy is not answering, so nothing outside can be reached for now."
			g.refused(line)
			reject(client, http.StatusBadGateway, line)
			return
		}
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { server.Close() })()

	// A write that fails here shows again in the relay, which deals with it.
	switch {
	case !inside:
		_, _ = server.Write(req.encode(req.target))
		relay(client, server, fromClient, func(left func() bool) error { return g.passResponse(client, server, left) })
		return
	case req.method == http.MethodConnect:
		_, _ = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n")
	default:
		_, _ = server.Write(req.encode(req.url.RequestURI()))
	}
	relay(client, server, fromClient, func(func() bool) error {
		_, err := io.Copy(client, server)
		return err
	})
}

// dialInside connects to the request's target, if that is a server in the sandbox.
func (g *Gateway) dialInside(ctx context.Context, req request) (stream, bool) {
	own := g.listener.Addr().(*net.TCPAddr).AddrPort().Port()
	for _, at := range req.loopbackTargets() {
		if at.Port() == own {
			break
		}
		if server, err := dial(ctx, "tcp", at.String()); err == nil {
			return server, true
		}
	}
	return nil, false
}

// passResponse copies the node's response to the client, and first reports a
// refusal if it is one. If the client has disconnected, the refusal is not
// reported, since another script may be running by then.
func (g *Gateway) passResponse(client, node stream, left func() bool) error {
	fromNode := bufio.NewReader(node)
	head, _ := readHead(fromNode) // what isn't HTTP is passed on all the same
	if line := head.field(protocol.RefusalHeader); line != "" && !left() {
		g.refused(plain.Line(plain.Head(line, maxRefusal)))
	}
	if _, err := io.WriteString(client, head.String()); err != nil {
		return err
	}
	_, err := fromNode.WriteTo(client)
	return err
}

// relay sends fromClient to the server while download runs, and passes on the
// end of each direction. It returns when both have ended. Download can ask
// whether the client has left, or at least finished sending.
func relay(client, server stream, fromClient *bufio.Reader, download func(left func() bool) error) {
	var left atomic.Bool
	var upload sync.WaitGroup
	defer upload.Wait()
	upload.Go(func() {
		_, err := fromClient.WriteTo(server)
		left.Store(err == nil)
		_ = server.CloseWrite() // fails only if the server is gone
		if err != nil {
			// Closing with input unread could cost the client an early response.
			_, _ = io.Copy(io.Discard, client)
		}
	})
	if download(left.Load) != nil || client.CloseWrite() != nil {
		client.Close()
		server.Close()
	}
}

func dial(ctx context.Context, network, address string) (stream, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return conn.(stream), nil
}

func reject(client io.Writer, status int, line string) {
	fmt.Fprintf(client, "HTTP/1.1 %d %s\r\n%s: %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%[4]s\n",
		status, http.StatusText(status), protocol.RefusalHeader, line, len(line)+1)
}

const maxHead = 64 * size.KiB

// A head is the lines before an HTTP message's body, exactly as they were sent.
// The gateway passes bodies on unread, so it has no use for net/http's messages.
type head []string

// readHead reads up to and including an empty line. With an error, it returns
// what it has read.
func readHead(r *bufio.Reader) (head, error) {
	var h head
	var line []byte
	for total := 0; total < maxHead; {
		part, err := r.ReadSlice('\n')
		line, total = append(line, part...), total+len(part)
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		h, line = append(h, string(line)), line[:0]
		if last := h[len(h)-1]; err != nil || last == "\r\n" || last == "\n" {
			return h, err
		}
	}
	return append(h, string(line)), fmt.Errorf("its headers are over %s", size.Format(maxHead))
}

func (h head) String() string { return strings.Join(h, "") }

// field returns the value of the first header with that name, or "".
func (h head) field(name string) string {
	for _, line := range h {
		if key, value, ok := strings.Cut(line, ":"); ok && strings.EqualFold(key, name) {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// A request is the start of what a client sends to a proxy.
type request struct {
	method, target, version string
	url                     *url.URL // nil if target is malformed, which the node reports
	headers                 head
}

func readRequest(r *bufio.Reader) (request, error) {
	h, err := readHead(r)
	if err != nil {
		return request{}, err
	}
	words := strings.Fields(h[0])
	if len(words) != 3 {
		return request{}, errors.New("its first line is malformed")
	}
	req := request{method: words[0], target: words[1], version: words[2], headers: h[1 : len(h)-1]}
	if req.method == http.MethodConnect {
		req.url = &url.URL{Scheme: "http", Host: req.target}
	} else {
		req.url, _ = url.Parse(req.target)
	}
	return req, nil
}

// encode returns the request's head with the given target. It asks the server to
// close the connection afterwards, since the client's next request may be for
// another destination.
func (r request) encode(target string) []byte {
	single := r.method != http.MethodConnect && r.headers.field("Upgrade") == ""
	out := fmt.Appendf(nil, "%s %s %s\r\n", r.method, target, r.version)
	for _, line := range r.headers {
		name, _, _ := strings.Cut(strings.ToLower(line), ":")
		if name != "proxy-connection" && (name != "connection" || !single) {
			out = append(out, line...)
		}
	}
	if single {
		out = append(out, "Connection: close\r\n"...)
	}
	return append(out, "\r\n"...)
}

// loopbackTargets returns the addresses in the sandbox that the request may mean.
func (r request) loopbackTargets() []netip.AddrPort {
	if r.url == nil || r.url.Scheme != "http" {
		return nil
	}
	port, err := strconv.ParseUint(cmp.Or(r.url.Port(), "80"), 10, 16)
	if err != nil {
		return nil
	}
	hosts := []string{r.url.Hostname()}
	if strings.EqualFold(hosts[0], "localhost") {
		hosts = []string{"127.0.0.1", "::1"}
	}
	var targets []netip.AddrPort
	for _, host := range hosts {
		// Servers print 0.0.0.0 as their address, and Linux takes it for loopback.
		if ip, err := netip.ParseAddr(host); err == nil && (ip.IsLoopback() || ip.IsUnspecified()) {
			targets = append(targets, netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	return targets
}
