package proc

import (
	"bytes"
	"os"
)

// oomKiller is how the runner deals with the kernel's OOM killer. Either file
// is nil where the container doesn't have it, and using it then does nothing.
type oomKiller struct {
	score  *os.File // this process's oom_score_adj
	usual  []byte   // its content
	events *os.File // has the count of kills
}

func openOOMKiller() oomKiller {
	const scorePath = "/proc/self/oom_score_adj"
	var k oomKiller
	k.usual, _ = os.ReadFile(scorePath)
	k.score, _ = os.OpenFile(scorePath, os.O_WRONLY, 0)
	for _, path := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} { // v2, v1
		if k.events, _ = os.Open(path); k.events != nil {
			break
		}
	}
	return k
}

// volunteer puts this process, and so a child that it starts, first in line to
// be killed, until withdraw.
func (k oomKiller) volunteer() { _, _ = k.score.WriteString("1000") }

func (k oomKiller) withdraw() { _, _ = k.score.Write(k.usual) }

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
