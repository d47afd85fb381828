package kernel

import (
	"bufio"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/go-zeromq/zmq4"
	"github.com/go-zeromq/zmq4/security/null"

	"github.com/berth/berth/internal/size"
)

const (
	protocolVersion = "5.3"
	delimiter       = "<IDS|MSG>"

	// With the ipc transport, a port is the suffix of a socket's file name.
	shellPort = 1
	iopubPort = 2

	// These are unused, but if they were unset the kernel would pick the two ports
	// above.
	stdinPort, controlPort, heartbeatPort = 3, 4, 5

	dialInterval = 10 * time.Millisecond
	infoInterval = 100 * time.Millisecond
)

type header struct {
	ID       string `json:"msg_id"`
	Type     string `json:"msg_type"`
	Session  string `json:"session"`
	Username string `json:"username"`
	Version  string `json:"version"`
	Date     string `json:"date"`
}

// A message comes from the kernel. If err is set, its connection has ended.
type message struct {
	header
	parent  string // the id of the request that caused it
	content json.RawMessage
	err     error
}

// A client speaks the Jupyter protocol on a kernel's shell and iopub sockets.
type client struct {
	key, session string
	prefix       string // of the sockets' paths

	shell    *zmq4.Conn
	messages chan message // from both sockets
	lifetime context.Context
	end      context.CancelFunc
	readers  sync.WaitGroup
}

func newClient() *client {
	lifetime, end := context.WithCancel(context.Background())
	return &client{key: rand.Text(), session: rand.Text(), messages: make(chan message), lifetime: lifetime, end: end}
}

// writeConnectionFile writes the connection file, which puts the sockets beside itself.
func (c *client) writeConnectionFile(path string) error {
	c.prefix = filepath.Join(filepath.Dir(path), "socket")
	data, err := json.Marshal(struct {
		Transport string `json:"transport"`
		IP        string `json:"ip"`
		Shell     int    `json:"shell_port"`
		IOPub     int    `json:"iopub_port"`
		Stdin     int    `json:"stdin_port"`
		Control   int    `json:"control_port"`
		Heartbeat int    `json:"hb_port"`
		Scheme    string `json:"signature_scheme"`
		Key       string `json:"key"`
	}{"ipc", c.prefix, shellPort, iopubPort, stdinPort, controlPort, heartbeatPort, "hmac-sha256", c.key})
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// connect returns once the kernel's broadcasts arrive. The kernel drops them until
// it has seen the subscription, so the info request is repeated.
func (c *client) connect(ctx context.Context, exited <-chan struct{}) (err error) {
	defer context.AfterFunc(ctx, c.end)() // unblocks a handshake
	c.shell, err = c.dial(ctx, exited, shellPort, zmq4.Dealer)
	if err != nil {
		return err
	}
	iopub, err := c.dial(ctx, exited, iopubPort, zmq4.Sub)
	if err != nil {
		return err
	}
	if err := iopub.SendMsg(zmq4.NewMsg([]byte{1})); err != nil { // subscribes to everything
		return err
	}
	for {
		if err := c.send(rand.Text(), "kernel_info_request", json.RawMessage("{}")); err != nil {
			return err
		}
		select {
		case m := <-c.messages:
			if m.err != nil || m.Type == "status" && m.parent != "" {
				return m.err
			}
		case <-time.After(infoInterval):
		case <-exited:
			return errExited
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// dial waits for a socket to exist, and starts reading from it.
func (c *client) dial(ctx context.Context, exited <-chan struct{}, port int, kind zmq4.SocketType) (*zmq4.Conn, error) {
	for {
		if socket, err := net.Dial("unix", fmt.Sprintf("%s-%d", c.prefix, port)); err == nil {
			context.AfterFunc(c.lifetime, func() { socket.Close() })
			conn, err := zmq4.Open(newBoundedConn(socket), null.Security(), kind, zmq4.SocketIdentity(c.session), false, nil)
			if err == nil {
				c.readers.Go(func() { c.read(conn) })
			}
			return conn, err
		}
		select {
		case <-time.After(dialInterval):
		case <-exited:
			return nil, errExited
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (c *client) close() {
	c.end()
	c.readers.Wait()
}

func (c *client) send(id, kind string, content json.RawMessage) error {
	now := time.Now().UTC().Format("2006-01-02T15:04:05.000000Z")
	head, err := json.Marshal(header{ID: id, Type: kind, Session: c.session, Version: protocolVersion, Date: now})
	if err != nil {
		return err
	}
	parts := [][]byte{head, []byte("{}"), []byte("{}"), content}
	return c.shell.SendMsg(zmq4.NewMsgFrom(append([][]byte{[]byte(delimiter), c.sign(parts)}, parts...)...))
}

func (c *client) read(conn *zmq4.Conn) {
	for {
		var m message
		raw, err := conn.RecvMsg()
		if err == nil {
			m, err = c.decode(raw.Frames)
		}
		m.err = err
		select {
		case c.messages <- m:
		case <-c.lifetime.Done():
			return
		}
		if err != nil {
			return
		}
	}
}

// decode reads routing frames, the delimiter, a signature and the four parts
// that it covers: header, parent header, metadata and content.
func (c *client) decode(frames [][]byte) (message, error) {
	at := slices.IndexFunc(frames, func(frame []byte) bool { return string(frame) == delimiter })
	if at < 0 || len(frames) < at+6 {
		return message{}, errors.New("a message is incomplete")
	}
	parts := frames[at+2 : at+6]
	if !hmac.Equal(frames[at+1], c.sign(parts)) {
		return message{}, errors.New("a message has a wrong signature")
	}
	var own, parent header
	err := errors.Join(json.Unmarshal(parts[0], &own), json.Unmarshal(parts[1], &parent))
	return message{header: own, parent: parent.ID, content: parts[3]}, err
}

func (c *client) sign(parts [][]byte) []byte {
	mac := hmac.New(sha256.New, []byte(c.key))
	for _, part := range parts {
		mac.Write(part)
	}
	return hex.AppendEncode(nil, mac.Sum(nil))
}

// maxMessage leaves room for headers around the largest content that launch.py sends.
const maxMessage = 17 * size.MiB

// The framing of ZMTP 3.
const (
	greetingSize = 64
	flagMore     = 1
	flagLong     = 2
)

var errTooLarge = fmt.Errorf("a message is over %s", size.Format(maxMessage))

// A boundedConn fails at the header of a frame that would take its message over
// maxMessage. zmq4 has no such limit, and allocates whatever a header names.
type boundedConn struct {
	net.Conn
	in      *bufio.Reader
	left    int // bytes before the next header
	message int // bytes in the message's frames so far
}

func newBoundedConn(conn net.Conn) *boundedConn {
	return &boundedConn{Conn: conn, in: bufio.NewReader(conn), left: greetingSize}
}

func (c *boundedConn) Read(p []byte) (int, error) {
	if c.left == 0 {
		if err := c.admitFrame(); err != nil {
			return 0, err
		}
	}
	n, err := c.in.Read(p[:min(len(p), c.left)])
	c.left -= n
	return n, err
}

func (c *boundedConn) admitFrame() error {
	head, err := c.in.Peek(2)
	if err != nil {
		return err
	}
	body := uint64(head[1])
	if head[0]&flagLong != 0 {
		head, err = c.in.Peek(9)
		if err != nil {
			return err
		}
		body = binary.BigEndian.Uint64(head[1:])
	}
	frame := len(head) + int(min(body, maxMessage))
	c.message += frame
	if c.message > maxMessage {
		return errTooLarge
	}
	c.left = frame
	if head[0]&flagMore == 0 {
		c.message = 0
	}
	return nil
}
