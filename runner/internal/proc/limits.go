package proc

import (
	"bytes"
	"os"
	"strconv"
)

// pidsController reads how many processes and threads the sandbox has. If the
// container can't see its cgroup, nearLimit is always false.
type pidsController struct {
	current *os.File
	limit   int
}

func openPidsController() pidsController {
	for _, dir := range []string{"/sys/fs/cgroup/", "/sys/fs/cgroup/pids/"} { // v2, v1
		data, _ := os.ReadFile(dir + "pids.max")
		current, err := os.Open(dir + "pids.current")
		if err == nil {
			return pidsController{current: current, limit: number(data)}
		}
	}
	return pidsController{}
}

// nearLimit reports whether three quarters of the limit are in use, which is when
// [Table.KillLeftovers] acts.
func (c pidsController) nearLimit() bool {
	if c.limit == 0 {
		return false
	}
	var buf [32]byte
	n, _ := c.current.ReadAt(buf[:], 0) // ends with io.EOF
	return number(buf[:n]) >= c.limit*3/4
}

// number parses a decimal number. It returns 0 for other text, such as "max".
func number(text []byte) int {
	n, _ := strconv.Atoi(string(bytes.TrimSpace(text)))
	return n
}

// oomKiller holds the files that steer and observe the kernel's OOM killer. A file
// that the container lacks is nil, and using it does nothing.
type oomKiller struct {
	score    *os.File // this process's oom_score_adj
	original []byte   // its content at start-up
	events   *os.File // has the count of kills
}

func openOOMKiller() oomKiller {
	const scorePath = "/proc/self/oom_score_adj"
	var k oomKiller
	k.original, _ = os.ReadFile(scorePath)
	k.score, _ = os.OpenFile(scorePath, os.O_WRONLY, 0)
	for _, path := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} { // v2, v1
		k.events, _ = os.Open(path)
		if k.events != nil {
			break
		}
	}
	return k
}

// raiseScore makes this process, and any child that it starts, the OOM killer's
// first choice, until restoreScore.
func (k oomKiller) raiseScore() { _, _ = k.score.WriteString("1000") }

func (k oomKiller) restoreScore() { _, _ = k.score.Write(k.original) }

func (k oomKiller) kills() (count int, known bool) {
	var buf [256]byte
	n, _ := k.events.ReadAt(buf[:], 0) // ends with io.EOF
	_, rest, known := bytes.Cut(buf[:n], []byte("\noom_kill "))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	return number(digits), known
}

// WatchMemory returns a function that reports whether the kernel has since
// killed a process for lack of memory. Where that can't be seen, it is the
// likely cause of a SIGKILL, and the answer is true.
func (t *Table) WatchMemory() (ranOut func() bool) {
	before, _ := t.oom.kills()
	return func() bool {
		now, known := t.oom.kills()
		return !known || now > before
	}
}
