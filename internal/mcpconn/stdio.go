package mcpconn

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth/berth/internal/plain"
	"github.com/berth/berth/internal/size"
)

const maxStderr = size.KiB

// A Process is a running server.
type Process interface {
	// Done is closed when the process itself has ended.
	Done() <-chan struct{}

	// ExitCode is valid once Done is closed.
	ExitCode() int

	// Kill ends the process and its descendants.
	Kill()
}

// Stdio starts a server on three new pipes. To stop it, the link closes its
// input, gives it a moment, and kills what is left.
func Stdio(start func(stdin, stdout, stderr *os.File) (Process, error)) (Link, error) {
	inR, inW, inErr := os.Pipe()
	outR, outW, outErr := os.Pipe()
	errR, errW, errErr := os.Pipe()
	defer closeAll(inR, outW, errW)

	var process Process
	err := errors.Join(inErr, outErr, errErr)
	if err == nil {
		process, err = start(inR, outW, errW)
	}
	if err != nil {
		closeAll(inW, outR, errR)
		return Link{}, err
	}

	var (
		watchers sync.WaitGroup
		stderr   string
	)
	watchers.Go(func() { stderr = tail(errR) })
	watchers.Go(func() {
		<-process.Done()
		// A descendant may hold the pipes open. A pipe that is closed needs no deadline.
		_ = outR.SetReadDeadline(time.Now().Add(grace))
		_ = errR.SetReadDeadline(time.Now().Add(grace))
	})
	stop := func() string {
		defer closeAll(outR, errR)
		inW.Close()
		exitReport := "the server was killed"
		if soon(process.Done()) {
			exitReport = fmt.Sprintf("the server exited with code %d", process.ExitCode())
		}
		process.Kill()
		watchers.Wait()
		if stderr != "" {
			exitReport += ", and its stderr ends: " + stderr
		}
		return exitReport
	}
	return Link{Transport: &mcp.IOTransport{Reader: outR, Writer: inW}, Stop: stop}, nil
}

// tail reads f until it fails, and returns how it ended.
func tail(f *os.File) string {
	var kept string
	for buf := make([]byte, 4*size.KiB); ; {
		n, err := f.Read(buf)
		kept = plain.Tail(kept+string(buf[:n]), maxStderr)
		if err != nil {
			return strings.TrimSpace(plain.Text(kept))
		}
	}
}

func closeAll(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}
