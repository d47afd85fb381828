package workspace

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/fsutil"
	"github.com/berth/berth/internal/helper"
	"github.com/berth/berth/internal/ignore"
)

// maxListed bounds each list in a result.
const maxListed = 1000

// tickTimeout bounds how long Mark waits for the file clock to advance.
const tickTimeout = 100 * time.Millisecond

// Mark records the state of the workspace at root in stateFile, for
// [ChangesSince], and replaces any earlier mark. It needs neither git nor a
// repository.
func Mark(ctx context.Context, root, stateFile string) error {
	m := mark{Time: time.Now().UnixNano(), Root: inode(root), Files: map[string]fileRecord{}, Unseen: pathSet{}, Git: map[string]digest{}}
	budget := int64(hashBudget)
	checkpoint := fsutil.NewCheckpoint(fsutil.Now())
	err := ignore.WalkAll(ctx, root, func(e ignore.Entry) error {
		abs := filepath.Join(root, e.Path)
		if repo, ok := repositoryOf(root, e); ok {
			m.Git[repo] = gitDigest(ctx, filepath.Join(root, repo))
		} else if e.Unreadable {
			m.Git[e.Path] = ""
		}
		switch {
		case ignore.IsGit(e.Name()):
		case e.Ignored || e.Unreadable:
			m.Unseen.add(e.Path)
		case !e.IsDir():
			r, err := statFile(abs)
			if err != nil {
				m.Unseen.add(e.Path)
				break
			}
			if cost := max(r.Size, minHashCost); r.Size <= maxHashed && cost <= budget {
				budget -= cost
				r.Untrusted = !checkpoint.Trusts(r.stamp())
				r.Sum = hashFile(abs, r.Mode)
			}
			m.Files[e.Path] = r
		}
		return nil
	})
	if err == nil {
		err = m.save(stateFile)
	}
	// File times lag by up to a kernel tick, within which a write would look older than the mark.
	if err == nil && !fsutil.AwaitTick(ctx, time.Unix(0, m.Time), tickTimeout) {
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("mark the workspace: %w", err)
	}
	return nil
}

// ChangesSince compares the workspace at root with the mark in stateFile.
//
// Ignored files are left out, unless they were not ignored at the mark. A file
// that has stopped being ignored counts as added if it was touched since.
func ChangesSince(ctx context.Context, root, stateFile string) (helper.Changes, error) {
	m, err := loadMark(stateFile)
	if err != nil {
		return helper.Changes{}, err
	}
	if m.Root != inode(root) {
		return helper.Changes{}, errors.New("changes are unknown: the task began in another directory")
	}
	result := helper.Changes{Files: []helper.Change{}}
	report := func(path, change string) {
		result.Files = append(result.Files, helper.Change{Path: path, Change: change})
	}
	unreadable := pathSet{}
	err = ignore.WalkAll(ctx, root, func(e ignore.Entry) error {
		abs := filepath.Join(root, e.Path)
		if repo, ok := m.changedRepository(ctx, root, e); ok && len(result.Git) < maxListed {
			result.Git = append(result.Git, repo)
		}
		switch {
		case ignore.IsGit(e.Name()):
		case e.Unreadable:
			unreadable.add(e.Path)
		case !e.IsDir():
			if change := m.compare(e, abs); change != "" {
				report(e.Path, change)
			}
			delete(m.Files, e.Path)
		}
		return nil
	})
	err = errors.Join(err, ctx.Err())
	if err != nil {
		return helper.Changes{}, fmt.Errorf("compare the workspace with its mark: %w", err)
	}
	for file := range m.Files {
		if !unreadable.covers(path.Dir(file)) {
			report(file, "deleted")
		}
	}
	slices.Sort(result.Git)
	slices.SortFunc(result.Files, func(a, b helper.Change) int { return strings.Compare(a.Path, b.Path) })
	if len(result.Files) > maxListed {
		result.Files, result.More = result.Files[:maxListed], len(result.Files)-maxListed
	}
	return result, nil
}

// changedRepository returns the path of a repository at e that is new or
// reconfigured since the mark. A directory that can no longer be listed counts
// too, since Git could still use a repository inside it.
func (m mark) changedRepository(ctx context.Context, root string, e ignore.Entry) (string, bool) {
	repo, ok := repositoryOf(root, e)
	if !ok {
		_, known := m.Git[e.Path]
		return e.Path, e.Unreadable && !known
	}
	old, known := m.Git[repo]
	return repo, !known || old != gitDigest(ctx, filepath.Join(root, repo))
}

// compare says what happened to a file that exists now, or "" if nothing did.
func (m mark) compare(e ignore.Entry, abs string) string {
	old, known := m.Files[e.Path]
	if !known && e.Ignored {
		return ""
	}
	now, err := statFile(abs)
	switch {
	case known && errors.Is(err, fs.ErrNotExist):
		return "deleted"
	case err != nil:
		return ""
	case known && old.differs(now, abs):
		return "modified"
	case !known && (now.Changed >= m.Time || !m.Unseen.covers(e.Path)):
		return "added"
	}
	return ""
}

// A pathSet is a set of paths, each of which also covers everything below it.
type pathSet map[string]bool

func (s pathSet) add(p string) {
	if !s.covers(p) {
		s[p] = true
	}
}

func (s pathSet) covers(p string) bool {
	for !s[p] {
		i := strings.LastIndexByte(p, '/')
		if i < 0 {
			return false
		}
		p = p[:i]
	}
	return true
}

const (
	hashBudget  = 32 << 20 // bytes hashed for one mark
	maxHashed   = 1 << 20  // the largest file that is hashed
	minHashCost = 4 << 10  // what opening a file takes from the budget
)

// A digest is a SHA-256 sum. The empty one stands for unknown content.
type digest string

// A fileRecord describes a file or link.
type fileRecord struct {
	Mode     fs.FileMode
	Size     int64
	Modified int64 // mtime, in nanoseconds
	Changed  int64 // ctime, which no program can set back
	Target   string
	Sum      digest
	Inode    uint64 // 0 in a mark from an earlier version
	// Untrusted says that the content could change without the stamp changing.
	Untrusted bool
}

func (r fileRecord) stamp() fsutil.Stamp {
	return fsutil.Stamp{
		Inode: r.Inode, Size: r.Size, Mtime: unix.NsecToTimespec(r.Modified), Ctime: unix.NsecToTimespec(r.Changed),
	}
}

// statFile returns the record of path, without its Sum.
func statFile(path string) (fileRecord, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return fileRecord{}, err
	}
	r := fileRecord{
		Mode:     info.Mode(),
		Size:     info.Size(),
		Modified: info.ModTime().UnixNano(),
		Changed:  info.Sys().(*syscall.Stat_t).Ctim.Nano(),
		Inode:    info.Sys().(*syscall.Stat_t).Ino,
	}
	if r.Mode&fs.ModeSymlink != 0 {
		r.Target, err = os.Readlink(path)
	}
	return r, err
}

// differs reports whether the file at path, described by now, is no longer as r
// recorded it. It reads the file only if the metadata can't decide. A file that
// was not hashed counts as changed exactly when its stamp has.
func (r fileRecord) differs(now fileRecord, path string) bool {
	r.Inode = cmp.Or(r.Inode, now.Inode)
	switch {
	case r.Mode != now.Mode || r.Size != now.Size || r.Target != now.Target:
		return true
	case !r.Mode.IsRegular():
		return false
	case r.Sum == "":
		return r.stamp() != now.stamp()
	case r.stamp() == now.stamp() && !r.Untrusted:
		return false
	}
	return r.Sum != hashFile(path, now.Mode)
}

// hashFile returns "" for anything but a small, readable, regular file.
func hashFile(path string, mode fs.FileMode) digest {
	data, ok := readSmall(path, mode)
	if !ok {
		return ""
	}
	sum := sha256.Sum256(data)
	return digest(sum[:])
}

func readSmall(path string, mode fs.FileMode) ([]byte, bool) {
	if !mode.IsRegular() {
		return nil, false
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxHashed+1))
	return data, err == nil && len(data) <= maxHashed
}

// A mark is the content of a state file. It is stored as a gob, which keeps
// names that are not UTF-8, followed by the SHA-256 sum of that.
type mark struct {
	Time   int64  // when it was begun, in nanoseconds
	Root   uint64 // the workspace's inode
	Files  map[string]fileRecord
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

	if err := os.MkdirAll(filepath.Dir(stateFile), 0o777); err != nil {
		return err
	}
	return fsutil.ReplaceFile(stateFile, &buf)
}

func loadMark(stateFile string) (mark, error) {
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
