package proc

import (
	"bytes"
	"os"
	"strconv"
)

// pidsController reads how many processes and threads the sandbox has. Where
// the container can't see its cgroup, it is never crowded.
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

// crowded reports whether three quarters of the limit are in use.
func (c pidsController) crowded() bool {
	if c.limit == 0 {
		return false
	}
	var buf [32]byte
	n, _ := c.current.ReadAt(buf[:], 0) // ends with io.EOF
	return number(buf[:n]) >= c.limit*3/4
}

// number returns 0 for anything else, such as "max".
func number(text []byte) int {
	n, _ := strconv.Atoi(string(bytes.TrimSpace(text)))
	return n
}
