// Package worker implements the processes that the runner starts and can kill.
//
// The script worker ([Main]) runs scripts one at a time, each in a new goja
// runtime. It is a separate process because goja can't bound its memory or
// interrupt a regular expression. The search worker ([SearchMain]) keeps the
// workspace's index. It is separate because its parsers are C and their input is
// untrusted.
package worker

import (
	"errors"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"syscall"

	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/runner/internal/ipc"
)

const (
	// maxStack ends runaway recursion in Go, as in JSON.stringify, before it
	// takes the sandbox's memory.
	maxStack = 256 * size.MiB

	// retireAbove is the memory past which a worker is not worth keeping.
	retireAbove = 64 * size.MiB
)

// Main runs the runner's scripts, received on standard input, until the runner
// closes the connection.
func Main() error {
	debug.SetMaxStack(maxStack)
	// A script has one thread. With a second processor, each message and each
	// helper's result would wake another, which costs more than it saves.
	runtime.GOMAXPROCS(1)
	// Reading through the poller frees the thread for the script.
	if err := syscall.SetNonblock(syscall.Stdin, true); err != nil {
		return err
	}
	conn := ipc.NewConn(os.NewFile(uintptr(syscall.Stdin), "runner"), os.Stdout)

	// The buffer holds a reply to every open call, so the runner's writes never
	// wait for a busy script.
	inbox := make(chan ipc.Message, ipc.MaxCalls)
	var readErr error
	go func() {
		defer close(inbox)
		for readErr == nil {
			var m ipc.Message
			m, readErr = conn.Receive()
			if readErr == nil {
				inbox <- m
			}
		}
	}()

	for {
		next := newRun(conn, inbox) // prepared before the job arrives
		m, ok := <-inbox
		switch {
		case !ok && errors.Is(readErr, io.EOF):
			return nil
		case !ok:
			return readErr
		case m.Start == nil:
			return errors.New("the runner sent a reply with no job running")
		}
		if err := conn.Send(next.execute(*m.Start)); err != nil {
			return err
		}
	}
}

// usesTooMuchMemory reports whether the process has grown large.
func usesTooMuchMemory() bool {
	sample := []metrics.Sample{{Name: "/memory/classes/total:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64() > retireAbove
}
