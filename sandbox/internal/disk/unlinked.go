package disk

import (
	"os"
	"regexp"

	"golang.org/x/sys/unix"
)

// maxDescriptors bounds the work that one container can cause.
const maxDescriptors = 20_000

// containerID finds Docker's id of a container in the name of its cgroup.
var containerID = regexp.MustCompile(`[0-9a-f]{64}`)

// Unlinked returns, for each container that wanted accepts, the bytes on dir's
// file system of the deleted files that it holds open. No walk finds those. It
// sees only the processes that this one may inspect.
func Unlinked(dir string, wanted func(container string) bool) map[string]int64 {
	var home, stat unix.Stat_t
	if unix.Stat(dir, &home) != nil {
		return nil
	}
	held, examined, seen := map[string]int64{}, map[string]int{}, map[fileID]bool{}
	for _, pid := range names("/proc", -1) {
		if pid[0] < '0' || pid[0] > '9' {
			continue
		}
		cgroups, _ := os.ReadFile("/proc/" + pid + "/cgroup") // it may have exited
		for _, match := range containerID.FindAll(cgroups, -1) {
			container := string(match)
			if !wanted(container) || examined[container] >= maxDescriptors {
				continue
			}
			for _, fd := range names("/proc/"+pid+"/fd", maxDescriptors) {
				examined[container]++
				if unix.Stat("/proc/"+pid+"/fd/"+fd, &stat) == nil && stat.Nlink == 0 && stat.Dev == home.Dev && !seen[identify(&stat)] {
					seen[identify(&stat)] = true
					held[container] += stat.Blocks * blockSize
				}
			}
			break
		}
	}
	return held
}

// names returns up to limit names in dir, or as many as can be read.
func names(dir string, limit int) []string {
	f, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer f.Close()
	found, _ := f.Readdirnames(limit)
	return found
}
