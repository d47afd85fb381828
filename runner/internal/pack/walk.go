package pack

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinked bounds the files whose other names are still to come. Beyond it, a
// name becomes a file of its own.
const maxLinked = 1 << 16

// An item is an entry, with what it takes to read it.
type item struct {
	entry
	stamp  stamp   // of a file
	linked *linked // of a file that has other names
}

// linked is a file with several names.
type linked struct {
	path    string // the first, in its root
	missing uint64 // names
	used    bool   // by a later entry
	lost    bool   // before it was read
}

// A walker lists one root, and passes over what vanishes meanwhile.
type walker struct {
	root   Root
	visit  func(folder string, it item) error
	at     cursor
	linked map[stamp]*linked
}

func walk(ctx context.Context, root Root, visit func(folder string, it item) error) error {
	w := walker{root: root, visit: visit, linked: map[stamp]*linked{}}
	defer w.at.release()
	var todo [][]string // for each level, the names that are left
	descend := func(name string) error {
		w.at.enter(name)
		names, err := w.list()
		todo = append(todo, names)
		if vanished(err) && len(todo) > 1 {
			return nil
		}
		return w.at.explain("", err)
	}

	err := errors.Join(visit("", item{entry: entry{kind: entryRoot, name: root.Dir}}), descend(root.Dir))
	for err == nil && len(todo) > 0 {
		folder, names := w.at.path[len(todo)-1], &todo[len(todo)-1]
		if len(todo) == 1 {
			folder = "" // no boundary depends on where a root is
		}
		if len(*names) == 0 {
			todo = todo[:len(todo)-1]
			w.at.leave()
			err = visit(folder, item{entry: entry{kind: entryLeave}})
			continue
		}
		name := (*names)[0]
		*names = (*names)[1:]
		switch it, statErr := w.describe(name); {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case statErr != nil && !vanished(statErr):
			return w.at.explain(name, statErr)
		case statErr == nil && it.kind != 0:
			if err = visit(folder, it); err == nil && it.kind == entryFolder {
				err = descend(name)
			}
		}
	}
	return err
}

// list returns the sorted names in the walker's folder.
func (w *walker) list() ([]string, error) {
	folder, err := w.at.folder()
	if err != nil {
		return nil, err
	}
	fd, err := unix.Openat(folder, ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), ".")
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if skip := w.root.Skip; skip != nil {
		names = slices.DeleteFunc(names, func(name string) bool { return skip(w.at.path[1:], name) })
	}
	slices.Sort(names)
	return names, err
}

// describe returns an item without a kind for what a snapshot doesn't hold.
func (w *walker) describe(name string) (it item, err error) {
	folder, err := w.at.folder()
	if err != nil {
		return it, err
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(folder, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return it, err
	}
	it.entry = entry{name: name, mode: stat.Mode & modeBits, mtime: stat.Mtim}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		it.kind = entryFolder
	case unix.S_IFLNK:
		var target [unix.PathMax]byte
		n, err := unix.Readlinkat(folder, name, target[:])
		if errors.Is(err, unix.EINVAL) { // it is no longer a link
			return item{}, nil
		}
		it.kind, it.target = entrySymlink, string(target[:max(n, 0)])
		return it, err
	case unix.S_IFREG:
		it.kind, it.stamp = entryFile, stampOf(&stat)
		if stat.Nlink > 1 {
			w.link(&it, uint64(stat.Nlink)) //nolint:unconvert // it is narrower on arm64
		}
	}
	return it, nil
}

// link makes it another name for a file that came before, if there was one.
func (w *walker) link(it *item, names uint64) {
	key := it.stamp
	key.ctime = unix.Timespec{} // reading may change it
	if first := w.linked[key]; first != nil && !first.lost {
		*it = item{entry: entry{kind: entryLink, name: it.name, target: first.path}}
		first.used = true
		if first.missing--; first.missing == 0 {
			delete(w.linked, key)
		}
		return
	}
	if len(w.linked) >= maxLinked || len(w.at.path) > heldLevels {
		return
	}
	if path := strings.Join(append(slices.Clip(w.at.path[1:]), it.name), "/"); len(path) < unix.PathMax {
		it.linked = &linked{path: path, missing: names - 1}
		w.linked[key] = it.linked
	}
}
