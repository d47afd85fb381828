package proc

import (
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// killPatience bounds the wait for killed processes, which may be stuck in the kernel.
const killPatience = 3 * time.Second

// Interrupt sends SIGINT to the process and its group, as Ctrl-C would.
func (p *Process) Interrupt() {
	select {
	case <-p.done: // its pid may be someone else's by now
	default:
		_ = syscall.Kill(-p.pid, syscall.SIGINT) // it may have just ended
	}
}

// Kill kills the process and everything that descends from it, and waits until
// they are gone.
func (p *Process) Kill() {
	select {
	case <-p.done: // its pid may be someone else's by now
	default:
		// Stopping the group at once leaves the search less to chase.
		_ = syscall.Kill(-p.pid, syscall.SIGSTOP)
		defer func() { _ = syscall.Kill(-p.pid, syscall.SIGKILL) }()
	}
	killTagged(p.tag)
}

// killTagged first stops every process of the tree, so that none can fork into
// the room that killing the others makes.
func killTagged(tag uint64) {
	deadline := time.Now().Add(killPatience)
	stopped := map[int]bool{}
	for known := -1; len(stopped) > known && time.Now().Before(deadline); {
		known = len(stopped)
		for _, pid := range trees()[tag] {
			_ = syscall.Kill(pid, syscall.SIGSTOP) // it may have just ended
			stopped[pid] = true
		}
	}
	for {
		left := trees()[tag]
		for _, pid := range left {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		if len(left) == 0 || time.Now().After(deadline) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// trees returns every other process, by tag.
func trees() map[uint64][]int {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0) // a part of the list is still of use

	self := os.Getpid()
	byTag := map[uint64][]int{}
	for _, name := range names {
		var limit unix.Rlimit
		pid, err := strconv.Atoi(name)
		if err == nil && pid != self && unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil {
			byTag[limit.Cur] = append(byTag[limit.Cur], pid)
		}
	}
	return byTag
}

// Relieve makes room in a sandbox that is close to its limit of processes, as
// after a fork bomb. It kills the largest tree that a finished command left
// behind, if that holds a good part of the limit, and returns its size.
func (t *Table) Relieve() (killed int) {
	if !t.pids.crowded() {
		return 0
	}
	candidates := trees()
	t.mu.Lock()
	for _, p := range t.running {
		delete(candidates, p.tag)
	}
	t.mu.Unlock()

	var largest uint64
	for tag, pids := range candidates {
		if tag < firstTag && len(pids) > killed {
			largest, killed = tag, len(pids)
		}
	}
	if killed < t.pids.limit/4 {
		return 0
	}
	killTagged(largest)
	return killed
}
