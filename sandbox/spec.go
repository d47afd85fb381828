package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/sandbox/internal/docker"
)

// Below these, the runner and one worker don't fit.
const (
	minMemory = 32 * size.MiB
	minCPUs   = 0.01
	minPids   = 64
)

// OriginalDir is where a sandbox sees [Spec.Original].
const OriginalDir = "/original"

// A Spec describes one session's sandbox.
type Spec struct {
	// Session names the container. A session has one at a time.
	Session string

	// Dir is the host folder for the sandbox's own files, which outlive its
	// containers. Workspace is the host folder to work on. Both are absolute
	// and free of symbolic links.
	Dir, Workspace string

	// Original, if set, is a host folder to copy from, which is mounted
	// read-only at [OriginalDir]. Workspace is then made, for the same owner.
	Original string

	// Egress, unless nil, is the sandbox's way out.
	Egress *Egress

	// Project, unless nil, gives the sandbox its toolchain and, unless Bare is
	// set, its cache and other folders.
	Project *Project
	Bare    bool

	Container
}

// Container holds the choices that users make about a sandbox. The zero value
// is the defaults.
type Container struct {
	// Image is any Linux image with the shell. The default is [DefaultImage],
	// which is built on first use.
	Image string

	// Runtime is a Docker runtime, such as gVisor's "runsc".
	Runtime string

	Memory int64   // in bytes; the default is 2 GiB
	CPUs   float64 // the default is 2, or as many as the host has
	Pids   int64   // processes and threads; the default is 1,024

	// GitWrite lets the sandbox write to the workspace's .git, and so plant
	// hooks or configuration that the host runs at its next Git command.
	GitWrite bool
}

// resolve fills in the defaults and checks the rest.
func (c Container) resolve() (Container, error) {
	c.Image = cmp.Or(c.Image, DefaultImage)
	c.Memory = cmp.Or(c.Memory, 2*size.GiB)
	c.CPUs = cmp.Or(c.CPUs, min(2, float64(runtime.NumCPU())))
	c.Pids = cmp.Or(c.Pids, 1024)
	switch {
	case c.Memory < minMemory:
		return c, fmt.Errorf("--memory must be at least %s, written like 512m or 2g", size.Format(minMemory))
	case !(c.CPUs >= minCPUs):
		return c, fmt.Errorf("--cpus must be at least %v", minCPUs)
	case c.Pids < minPids:
		return c, fmt.Errorf("--pids must be at least %d", minPids)
	}
	return c, nil
}

// A user is who a sandbox's processes run as.
type user struct{ uid, gid int }

// userFor returns the user to work on a folder as. That is its owner, so files
// keep theirs; but someone other than root gets no rights that they don't have
// outside.
func userFor(workspace string) (user, error) {
	info, err := os.Stat(workspace)
	if err != nil {
		return user{}, fmt.Errorf("open the workspace: %w", err)
	}
	// Another sandbox, on a folder above, can put a link in the workspace's place.
	if resolved, _ := filepath.EvalSymlinks(workspace); resolved != workspace {
		return user{}, fmt.Errorf("the workspace %s now leads to %s: if you mean that directory, name it with -C", workspace, resolved)
	}
	stat := info.Sys().(*syscall.Stat_t)
	owner := user{int(stat.Uid), int(stat.Gid)}
	if self := os.Geteuid(); self != 0 && self != owner.uid {
		owner = user{self, os.Getegid()}
	}
	return owner, nil
}

// workspaceMounts returns the workspace's mounts, and the user to run as.
func workspaceMounts(spec Spec) ([]docker.Mount, user, error) {
	owner, err := userFor(cmp.Or(spec.Original, spec.Workspace))
	if err != nil {
		return nil, user{}, err
	}
	mounts := []docker.Mount{{Source: spec.Workspace, Target: protocol.WorkspaceDir}}
	if spec.Original != "" {
		if err := errors.Join(os.MkdirAll(spec.Workspace, 0o700), giveTo(owner, spec.Workspace)); err != nil {
			return nil, user{}, fmt.Errorf("make the folder for the copy: %w", err)
		}
		return append(mounts, docker.Mount{Source: spec.Original, Target: OriginalDir, ReadOnly: true}), owner, nil
	}
	if spec.GitWrite {
		return mounts, owner, nil
	}
	git := filepath.Join(spec.Workspace, ".git")
	switch info, err := os.Lstat(git); {
	case errors.Is(err, fs.ErrNotExist):
		return mounts, owner, nil
	case err != nil:
		return nil, user{}, fmt.Errorf("protect .git: %w", err)
	case !info.IsDir() && !info.Mode().IsRegular():
		// Docker would mount whatever a link points to, anywhere on the host.
		return nil, user{}, fmt.Errorf("%s is a link or a special file, which can't be made read-only: replace it, or pass --git-write", git)
	}
	return append(mounts, docker.Mount{Source: git, Target: protocol.WorkspaceDir + "/.git", ReadOnly: true}), owner, nil
}
