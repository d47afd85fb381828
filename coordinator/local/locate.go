package local

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// locate finds the session to resume, or names a new one.
func (o Options) locate() (folder, Info, error) {
	root, err := o.DataDir.sessions()
	if err != nil {
		return "", Info{}, err
	}
	info := newInfo()
	info.Copy = o.Copy
	if o.Resume != "" {
		f, err := o.DataDir.find(o.Resume)
		if err == nil {
			info, err = f.load()
		}
		if err != nil {
			return "", Info{}, err
		}
		if o.Copy && !info.Copy {
			return "", Info{}, fmt.Errorf("session %s works on the directory itself: leave out --copy or --resume", info.ID)
		}
	}
	dir, err := resolveWorkspace(cmp.Or(o.Dir, info.Dir, "."))
	if err != nil {
		return "", Info{}, err
	}
	// Links are followed only in a path that the user has just given.
	if o.Dir != "" || info.Dir == "" {
		info.Dir = dir
	}
	if root, err = resolveDataDir(root, info.Dir); err != nil {
		return "", Info{}, err
	}
	return folder(filepath.Join(root, info.ID)), info, nil
}

func resolveWorkspace(dir string) (string, error) {
	resolved, err := realPath(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("the workspace %s does not exist: name a directory with -C", dir)
	}
	if err != nil {
		return "", fmt.Errorf("open the workspace: %w", err)
	}
	if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return "", fmt.Errorf("the workspace %s is not a directory: name one with -C", dir)
	}
	return resolved, nil
}

// resolveDataDir makes the folder of sessions, unless the sandbox could reach
// it, and through it the logs and sockets of other sessions.
func resolveDataDir(sessions, workspace string) (string, error) {
	existing, missing := sessions, ""
	resolved, err := realPath(existing)
	for errors.Is(err, fs.ErrNotExist) {
		existing, missing = filepath.Dir(existing), filepath.Join(filepath.Base(existing), missing)
		resolved, err = realPath(existing)
	}
	if err != nil {
		return "", fmt.Errorf("open the data directory (--data-dir): %w", err)
	}
	resolved = filepath.Join(resolved, missing)
	if rel, _ := filepath.Rel(workspace, resolved); rel != ".." && !strings.HasPrefix(rel, "../") {
		return "", fmt.Errorf("the data directory %s is inside the workspace, where the sandbox could change it: choose another --data-dir or -C", filepath.Dir(sessions))
	}
	if err := os.MkdirAll(resolved, 0o700); err != nil {
		return "", fmt.Errorf("make the data directory (--data-dir): %w", err)
	}
	return resolved, nil
}

// realPath returns path as an absolute path without symbolic links.
func realPath(path string) (string, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(abs)
}
