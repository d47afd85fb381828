package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/sandbox/internal/disk"
	"github.com/berth/berth/sandbox/internal/docker"
)

const (
	hostname = "berth"

	// runFolder holds what the node gives a sandbox, which can't write there.
	runFolder = "run"
)

// prepareFolders makes what a sandbox needs in dir, besides its workspace.
// Only dir's own mode keeps other users of the host out.
func prepareFolders(dir string, owner user) ([]docker.Mount, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	mounts := []docker.Mount{
		{Source: "home", Target: protocol.HomeDir},
		{Source: "tmp", Target: "/tmp"},
		{Source: "artifacts", Target: protocol.ArtifactDir},
		{Source: "state", Target: protocol.StateDir},
		{Source: runFolder, Target: filepath.Dir(protocol.SocketPath), ReadOnly: true},
	}
	for i := range mounts {
		path := filepath.Join(dir, mounts[i].Source)
		mounts[i].Source = path
		if err := makeFolder(path, owner); err != nil {
			return nil, err
		}
	}
	for _, file := range etcFiles(owner) {
		path := filepath.Join(dir, file.name)
		if err := errors.Join(os.WriteFile(path, []byte(file.content), 0o644), giveTo(owner, path)); err != nil {
			return nil, err
		}
		mounts = append(mounts, docker.Mount{Source: path, Target: "/etc/" + file.name, ReadOnly: true})
	}
	return mounts, nil
}

// makeFolder makes a folder to mount, or undoes what a sandbox did to its mode.
func makeFolder(path string, owner user) error {
	return errors.Join(os.MkdirAll(path, 0o755), os.Chmod(path, 0o755), giveTo(owner, path))
}

func runDir(dir string) string { return filepath.Join(dir, runFolder) }

// offerCA gives the sandbox in dir a certificate to trust, or none for nil.
func offerCA(dir string, pem []byte) error {
	path := filepath.Join(runDir(dir), filepath.Base(protocol.CAPath))
	if pem != nil {
		return errors.Join(os.WriteFile(path, pem, 0o644), os.Chmod(path, 0o644))
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// giveTo makes owner the owner of path. Unless this process is root, it is already.
func giveTo(owner user, path string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return os.Lchown(path, owner.uid, owner.gid)
}

type etcFile struct{ name, content string }

// etcFiles make localhost and whoami work in any image.
func etcFiles(owner user) []etcFile {
	passwd := fmt.Sprintf("root:x:0:0:root:%s:/bin/bash\n", protocol.HomeDir)
	if owner.uid != 0 {
		passwd += fmt.Sprintf("agent:x:%d:%d:agent:%s:/bin/bash\n", owner.uid, owner.gid, protocol.HomeDir)
	}
	group := "root:x:0:\n"
	if owner.gid != 0 {
		group += fmt.Sprintf("agent:x:%d:\n", owner.gid)
	}
	return []etcFile{
		{"passwd", passwd + "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n"},
		{"group", group + "nogroup:x:65534:\n"},
		{"hosts", "127.0.0.1 localhost " + hostname + "\n::1 localhost ip6-localhost\n"},
	}
}

// Purge removes what a session's sandboxes left on this host: the folder dir,
// and any container. Without Docker, no container can be running, and the
// folder is removed all the same.
func Purge(ctx context.Context, session, dir string) error {
	if client, err := docker.Connect(ctx); err == nil {
		defer client.Close()
		if err := client.RemoveContainer(ctx, containerName(session)); err != nil {
			return err
		}
	}
	return disk.Remove(context.WithoutCancel(ctx), dir)
}
