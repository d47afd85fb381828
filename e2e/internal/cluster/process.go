package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

// logTail is how much of a log goes with a failure.
const logTail = 8 << 10

// A Process is a NATS server, a coordinator or a node, over all its runs. It is
// safe for concurrent use, but for two restarts at once.
type Process struct {
	Name    string // such as "node-2"
	DataDir string
	URL     string // a coordinator's or a server's, which no cut affects
	ID      string // a node's

	// Flags may be changed before a Restart.
	Flags []string

	program   string
	args, env []string
	monitor   string // a server's HTTP address
	network   *network

	// started reports whether a run that has logged this much is ready.
	started func(context.Context, []Record) bool
	latest  atomic.Pointer[run]
}

// A run is one life of a process.
type run struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Restart starts the process with the same addresses and files, and waits until
// it is ready. One that is still running is killed first.
func (p *Process) Restart(ctx context.Context) error {
	p.Kill()
	logged := len(p.Log())
	log, err := os.OpenFile(p.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	r := &run{exec.Command(p.program, slices.Concat(p.args, p.Flags)...), make(chan struct{})}
	r.cmd.Env, r.cmd.Stdout, r.cmd.Stderr = p.env, log, log
	// Ctrl-C is for the parent to handle, and a test that times out runs no clean-up.
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := r.cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	p.latest.Store(r)
	go func() {
		defer close(r.exited)
		_ = r.cmd.Wait() // the status stays in cmd
	}()

	err = Await(ctx, p.Name+" has started", func() (bool, error) {
		if !p.Running() {
			return false, fmt.Errorf("%s did not start: %v", p.Name, r.cmd.ProcessState)
		}
		return p.started(ctx, parseLog(p.Log()[logged:])), nil
	})
	if err != nil {
		return fmt.Errorf("%w; it said:\n%s", err, tail(p.Log()[logged:]))
	}
	return nil
}

// Running reports whether the latest run has not ended. A paused one has not.
func (p *Process) Running() bool {
	r := p.latest.Load()
	if r == nil {
		return false
	}
	select {
	case <-r.exited:
		return false
	default:
		return true
	}
}

// PID returns the id of the latest run.
func (p *Process) PID() int { return p.latest.Load().cmd.Process.Pid }

// Kill ends the process as kill -9 does, and waits for that.
func (p *Process) Kill() {
	if r := p.signal(syscall.SIGKILL); r != nil {
		<-r.exited
	}
}

// Terminate sends SIGTERM, and waits. The exit code is -1 if the process had to be killed.
func (p *Process) Terminate() (exitCode int) {
	r := p.signal(syscall.SIGTERM)
	select {
	case <-r.exited:
	case <-time.After(waitTimeout):
		p.Kill()
	}
	return r.cmd.ProcessState.ExitCode()
}

// Pause stops the process until [Process.Resume]. A node's containers run on.
func (p *Process) Pause() { p.signal(syscall.SIGSTOP) }

// Resume lets a paused process go on.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

// Cut holds up all NATS traffic to and from the process, as a dead cable does:
// no connection fails, and what was sent arrives after [Process.Heal]. A
// coordinator still serves HTTP and reaches its model.
func (p *Process) Cut() { p.network.cut(p) }

// Heal ends a cut.
func (p *Process) Heal() { p.network.heal(p) }

func (p *Process) signal(signal syscall.Signal) *run {
	r := p.latest.Load()
	if r != nil {
		_ = r.cmd.Process.Signal(signal) // fails only if it has ended
	}
	return r
}

func (p *Process) logPath() string { return p.DataDir + ".log" }

// Log returns the output of all the process's runs.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.logPath()) // there is none before the first
	return string(log)
}

// A Record is a line of a coordinator's or a node's log.
type Record struct {
	Time                             time.Time
	Level, Msg, Session, Node, Error string
}

// Records returns the lines of [Process.Log] that are JSON.
func (p *Process) Records() []Record { return parseLog(p.Log()) }

func parseLog(log string) (records []Record) {
	for line := range strings.Lines(log) {
		var record Record
		if json.Unmarshal([]byte(line), &record) == nil {
			records = append(records, record)
		}
	}
	return records
}

func tail(log string) string { return log[max(len(log)-logTail, 0):] }
