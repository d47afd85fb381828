package kernel

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"

	"github.com/berth/berth/internal/size"
)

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

func bound(conn net.Conn) *boundedConn {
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
		if head, err = c.in.Peek(9); err != nil {
			return err
		}
		body = binary.BigEndian.Uint64(head[1:])
	}
	frame := len(head) + int(min(body, maxMessage))
	if c.message += frame; c.message > maxMessage {
		return errTooLarge
	}
	if c.left = frame; head[0]&flagMore == 0 {
		c.message = 0
	}
	return nil
}
