package unixsock

import (
	"errors"
	"net"
	"time"
)

// acceptRetry is the wait after a failed accept. It also bounds how long
// [Accept] takes to notice that its listener has been closed.
const acceptRetry = 50 * time.Millisecond

// Accept returns the next connection of any listener. It retries every failure,
// such as running out of descriptors, so its only error is [net.ErrClosed].
func Accept(l net.Listener) (net.Conn, error) {
	for {
		conn, err := l.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		time.Sleep(acceptRetry)
	}
}
