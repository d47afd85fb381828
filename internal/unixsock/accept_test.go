package unixsock_test

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/berth/berth/internal/unixsock"
)

// A scriptedListener returns each of its errors in order.
type scriptedListener struct {
	net.Listener
	errs []error
}

func (l *scriptedListener) Accept() (net.Conn, error) {
	err := l.errs[0]
	l.errs = l.errs[1:]
	return nil, err
}

func TestAcceptRetriesUntilTheListenerIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &scriptedListener{errs: []error{syscall.EMFILE, syscall.ENFILE, nil, syscall.ENOMEM, net.ErrClosed}}
		for _, want := range []error{nil, net.ErrClosed} {
			if _, err := unixsock.Accept(l); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	})
}
