package pack

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/fsutil"
)

// failer is what a test and a property have in common.
type failer interface {
	Helper()
	Fatal(...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newTree returns one empty root in dir.
func newTree(t failer, dir string) Tree {
	t.Helper()
	base, err := os.MkdirTemp(dir, "")
	must(t, err)
	root := filepath.Join(base, "root")
	must(t, os.Mkdir(root, 0o755))
	return Tree{Roots: []Root{{Dir: root}}, Cache: filepath.Join(base, "cache")}
}

func (t Tree) path(name string) string { return filepath.Join(t.Roots[0].Dir, name) }

// A memorySink is a sink that has every chunk it was ever given.
type memorySink struct {
	chunks map[Hash][]byte
	last   []Hash // the latest snapshot
	added  int    // its new bytes
	onAdd  func()
}

func (s *memorySink) Has(hash Hash) bool { return s.chunks[hash] != nil }

func (s *memorySink) Reuse(hash Hash) error {
	s.last = append(s.last, hash)
	return nil
}

func (s *memorySink) Add(chunk []byte) error {
	if s.onAdd != nil {
		s.onAdd()
	}
	hash := sha256.Sum256(chunk)
	s.chunks[hash], s.added = append([]byte(nil), chunk...), s.added+len(chunk)
	return s.Reuse(hash)
}

func newMemorySink() *memorySink { return &memorySink{chunks: map[Hash][]byte{}} }

func (s *memorySink) take(t failer, tree Tree) {
	t.Helper()
	s.last, s.added = nil, 0
	must(t, tree.Pack(context.Background(), s))
}

func (s *memorySink) latest() (chunks [][]byte) {
	for _, hash := range s.last {
		chunks = append(chunks, s.chunks[hash])
	}
	return chunks
}

func (s *memorySink) restore(t failer, dir string) Tree {
	t.Helper()
	tree := newTree(t, dir)
	must(t, tree.Unpack(feed(s.latest())))
	return tree
}

func feed(chunks [][]byte) func() ([]byte, error) {
	return func() (chunk []byte, _ error) {
		if len(chunks) == 0 {
			return nil, io.EOF
		}
		chunk, chunks = chunks[0], chunks[1:]
		return chunk, nil
	}
}

// describe lists all that a snapshot keeps of a tree.
func describe(t failer, tree Tree) string {
	t.Helper()
	var list strings.Builder
	firstNames, root := map[uint64]string{}, tree.path("")
	must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root || info.Mode()&fs.ModeNamedPipe != 0 {
			return err
		}
		name, inode := path[len(root):], info.Sys().(*syscall.Stat_t).Ino
		if firstNames[inode] == "" {
			firstNames[inode] = name
		}
		var content []byte
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		}
		target, _ := os.Readlink(path)
		fmt.Fprintf(&list, "%q %q %s %d %q %.8x\n", name, firstNames[inode], info.Mode(), info.ModTime().UnixNano(), target, sha256.Sum256(content))
		return err
	}))
	return list.String()
}

// noise returns bytes that don't compress.
func noise(seed, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed))).Read(data) // it never fails
	return data
}

// awaitTrusted returns once the cache may trust every file of the tree.
func awaitTrusted(t failer, tree Tree) {
	t.Helper()
	must(t, filepath.Walk(tree.path(""), func(_ string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		s := fsutil.Stamp{Size: info.Size()}
		s.Ctime.Sec, s.Ctime.Nsec = info.Sys().(*syscall.Stat_t).Ctim.Unix()
		for !fsutil.NewCheckpoint(fsutil.Now()).Settled(s) {
			time.Sleep(time.Millisecond)
		}
		return nil
	}))
}

// watchOpens returns a function that lists the files in dir that have been opened since.
func watchOpens(t *testing.T, dir string) func() []string {
	t.Helper()
	fd, err := syscall.InotifyInit1(syscall.IN_NONBLOCK | syscall.IN_CLOEXEC)
	must(t, err)
	t.Cleanup(func() { syscall.Close(fd) })
	_, err = syscall.InotifyAddWatch(fd, dir, syscall.IN_OPEN)
	must(t, err)
	return func() (names []string) {
		events := make([]byte, 1<<20)
		n, _ := syscall.Read(fd, events) // fails if there is none
		for events = events[:max(n, 0)]; len(events) > 0; {
			end := syscall.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(events[12:]))
			if name := strings.TrimRight(string(events[syscall.SizeofInotifyEvent:end]), "\x00"); name != "" {
				names = append(names, name)
			}
			events = events[end:]
		}
		return names
	}
}
