package changes

import (
	"bytes"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// A mark is the content of a state file. It is stored as a gob, which keeps
// names that are not UTF-8, followed by the SHA-256 sum of that.
type mark struct {
	Time   int64  // when it was begun, in nanoseconds
	Root   uint64 // the workspace's inode
	Files  map[string]record
	Unseen pathSet // what was ignored or unreadable, and so is not in Files
	Git    map[string]digest
}

// save replaces stateFile whole or not at all.
func (m mark) save(stateFile string) error {
	var buf bytes.Buffer
	if err := gob.NewEncoder(&buf).Encode(m); err != nil {
		return err
	}
	sum := sha256.Sum256(buf.Bytes())
	buf.Write(sum[:])

	dir := filepath.Dir(stateFile)
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	f, err := os.CreateTemp(dir, ".mark-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = buf.WriteTo(f)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), stateFile)
}

func load(stateFile string) (mark, error) {
	damaged := fmt.Errorf("changes are unknown: the workspace's mark in %s is damaged", stateFile)
	if info, err := os.Stat(stateFile); err == nil && !info.Mode().IsRegular() {
		return mark{}, damaged
	}
	data, err := os.ReadFile(stateFile)
	if errors.Is(err, fs.ErrNotExist) {
		return mark{}, fmt.Errorf("changes are unknown: the workspace's mark is missing: %w", err)
	} else if err != nil {
		return mark{}, fmt.Errorf("changes are unknown: %w", err)
	}
	body := data[:max(len(data)-sha256.Size, 0)]
	if sum := sha256.Sum256(body); !bytes.Equal(sum[:], data[len(body):]) {
		return mark{}, damaged
	}
	var m mark
	if err := gob.NewDecoder(bytes.NewReader(body)).Decode(&m); err != nil {
		return mark{}, fmt.Errorf("%w: %w", damaged, err)
	}
	return m, nil
}

// inode returns 0 for a path that can't be read.
func inode(path string) uint64 {
	var stat syscall.Stat_t
	_ = syscall.Stat(path, &stat)
	return stat.Ino
}
