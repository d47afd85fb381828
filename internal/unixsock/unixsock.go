// Package unixsock opens unix sockets at paths of any length. The kernel takes
// 108 bytes, so a socket is named through a descriptor of its directory.
package unixsock

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
)

// Listen listens at path, replacing what is there. The socket file outlives
// the listener.
func Listen(path string) (net.Listener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return shortened(path, func(addr *net.UnixAddr) (net.Listener, error) {
		l, err := net.ListenUnix("unix", addr)
		if err != nil {
			return nil, err
		}
		l.SetUnlinkOnClose(false) // By then the descriptor in the short name is another file's.
		return l, nil
	})
}

// Dialer connects to the socket at its path, whatever address it is given.
type Dialer string

// Dial has the shape that NATS clients want of a custom dialer.
func (path Dialer) Dial(_, _ string) (net.Conn, error) {
	return shortened(string(path), func(addr *net.UnixAddr) (net.Conn, error) {
		return net.Dial(addr.Net, addr.Name)
	})
}

func shortened[T io.Closer](path string, open func(*net.UnixAddr) (T, error)) (T, error) {
	var none T
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return none, err
	}
	defer dir.Close()
	socket, err := open(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))})
	if err != nil {
		return none, fmt.Errorf("socket %s: %w", path, err)
	}
	return socket, nil
}
