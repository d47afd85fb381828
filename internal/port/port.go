// Package port reserves loopback ports for servers that tests start later, or
// start again.
package port

import (
	"fmt"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// A Reservation is an address that servers can listen on, one after another. It
// stays bound without listening, so the kernel gives its port to nobody else,
// and refuses connections while no server is there.
type Reservation struct {
	netip.AddrPort
	socket *os.File
}

// Reserve returns a reservation on 127.0.0.1, which lasts until it is closed.
func Reserve() (*Reservation, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("reserve a port: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "reserved port")
	address, err := bind(fd)
	if err != nil {
		socket.Close()
		return nil, fmt.Errorf("reserve a port: %w", err)
	}
	return &Reservation{address, socket}, nil
}

// bind shares the port only once it has it, so that it gets one that nobody has.
func bind(fd int) (netip.AddrPort, error) {
	loopback := [4]byte{127, 0, 0, 1}
	if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: loopback}); err != nil {
		return netip.AddrPort{}, err
	}
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return netip.AddrPort{}, err
	}
	bound, err := unix.Getsockname(fd)
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(bound.(*unix.SockaddrInet4).Port)), nil
}

// Close gives the port back.
func (r *Reservation) Close() error { return r.socket.Close() }

// ForTest returns an address that is reserved until the test ends.
func ForTest(tb testing.TB) netip.AddrPort {
	tb.Helper()
	r, err := Reserve()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { r.Close() })
	return r.AddrPort
}
