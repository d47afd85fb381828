package tarball

import (
	"archive/tar"
	"hash/maphash"
	"math"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

const (
	maxEntries = 500_000 // with the directories that are only implied
	maxNames   = 64 * size.MiB
	maxDepth   = 128
)

// An item is a file's size, or one of these.
type item int64

const (
	directory item = -1
	symlink   item = -2
)

// An inventory is what an archive has held so far. It keeps hashes of names,
// which makes its memory small whatever they are.
type inventory struct {
	seed  maphash.Seed
	items map[uint64]item

	limit, bytes   int64
	entries, names int
}

func newInventory(limit int64) *inventory {
	// Sums of sizes must not overflow.
	return &inventory{seed: maphash.MakeSeed(), items: map[uint64]item{}, limit: min(limit, math.MaxInt64/4)}
}

func (v *inventory) key(name string) uint64 { return maphash.String(v.seed, name) }

// admit checks the next entry, and reports whether there is anything to unpack.
// If so, the entry has a clean, local name whose parents are directories, and is
// a directory, a regular file, a symbolic link, or a hard link to an earlier entry.
func (v *inventory) admit(h *tar.Header) (wanted bool, err error) {
	v.names += len(h.Name)
	if err := v.count(); err != nil {
		return false, err
	}
	if h.Typeflag == tar.TypeGNUSparse || h.Typeflag == tar.TypeCont {
		h.Typeflag = tar.TypeReg
	}
	if h.Typeflag != tar.TypeReg {
		h.Size = 0
	}
	if h.Typeflag == tar.TypeXGlobalHeader {
		return false, nil
	}
	if reason := checkName(h.Name); reason != "" {
		return false, fault.Invalid.Errorf("the archive's entry %.200q %s", h.Name, reason)
	}
	h.Name = path.Clean(h.Name)
	it, err := v.describe(h)
	if err == nil {
		err = v.add(h.Name, it)
	}
	// tar makes a file that it is given twice a link to itself.
	return h.Name != "." && (h.Typeflag != tar.TypeLink || h.Linkname != h.Name), err
}

func (v *inventory) count() error {
	switch v.entries++; {
	case v.entries > maxEntries:
		return fault.TooLarge.Errorf("the archive is over the limit of %d entries", maxEntries)
	case v.names > maxNames:
		return fault.TooLarge.Errorf("the archive's names are over the limit of %s", size.Format(maxNames))
	}
	return nil
}

// checkName returns what is wrong with a name, or "".
func checkName(name string) string {
	if len(name) >= unix.PathMax {
		return "has too long a path"
	}
	switch parts := strings.Split(name, "/"); {
	case name == "":
		return "has no name"
	case path.IsAbs(name):
		return "has an absolute path"
	case slices.Contains(parts, ".."):
		return `has ".." in its path`
	case len(parts) > maxDepth:
		return "is nested too deeply"
	case slices.ContainsFunc(parts, func(part string) bool { return len(part) > unix.NAME_MAX }):
		return "has too long a name"
	}
	return ""
}

func (v *inventory) describe(h *tar.Header) (item, error) {
	switch h.Typeflag {
	case tar.TypeReg:
		return item(h.Size), nil
	case tar.TypeDir:
		return directory, nil
	case tar.TypeSymlink:
		if h.Linkname == "" || len(h.Linkname) >= unix.PathMax {
			return 0, fault.Invalid.Errorf("the archive's link %.200q has no target, or too long a one", h.Name)
		}
		return symlink, nil
	case tar.TypeLink:
		target, found := v.items[v.key(path.Clean(h.Linkname))]
		if !found || target == directory || checkName(h.Linkname) != "" {
			return 0, fault.Invalid.Errorf("the archive's hard link %.200q leads to %.200q, which is no earlier file of the archive", h.Name, h.Linkname)
		}
		h.Linkname = path.Clean(h.Linkname)
		return target, nil
	}
	return 0, fault.Invalid.Errorf("the archive's entry %.200q is a device, a pipe or another special file", h.Name)
}

func (v *inventory) add(name string, it item) error {
	if int64(it) > v.limit-v.bytes {
		return fault.TooLarge.Errorf("the archive's files are over the limit of %s, at %.200q", size.Format(v.limit), name)
	}
	v.bytes += max(int64(it), 0)
	if old, found := v.items[v.key(name)]; found && (old == directory) != (it == directory) || name == "." && it != directory {
		return fault.Invalid.Errorf("the archive has %.200q both as a directory and as a file or link", name)
	}
	v.items[v.key(name)] = it

	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		switch parent, found := v.items[v.key(dir)]; {
		case parent == directory: // and so are all above it
			return nil
		case parent == symlink:
			return fault.Invalid.Errorf("the archive's entry %.200q passes through the link %.200q", name, dir)
		case found:
			return fault.Invalid.Errorf("the archive's entry %.200q is inside the file %.200q", name, dir)
		}
		v.items[v.key(dir)] = directory
		if err := v.count(); err != nil {
			return err
		}
	}
	return nil
}
