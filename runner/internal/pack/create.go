package pack

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// create makes an entry at the unpacker's place. It replaces nothing.
func (u *unpacker) create(e entry) error {
	folder, err := u.at.folder()
	if err != nil {
		return err
	}
	switch e.kind {
	case entryFolder:
		if err = unix.Mkdirat(folder, e.name, 0o700); err == nil {
			u.at.enter(e.name)
			u.folders = append(u.folders, e)
		}
		return err
	case entrySymlink:
		if err := unix.Symlinkat(e.target, folder, e.name); err != nil {
			return err
		}
		return setTime(folder, e)
	case entryLink:
		return u.link(folder, e)
	}
	return u.write(folder, e)
}

// leave gives a folder its mode and its time, now that it is full.
func (u *unpacker) leave() error {
	u.at.leave()
	if len(u.folders) == 0 {
		return nil
	}
	e := u.folders[len(u.folders)-1]
	u.folders = u.folders[:len(u.folders)-1]
	parent, err := u.at.folder()
	if err == nil {
		err = cmp.Or(setTime(parent, e), unix.Fchmodat(parent, e.name, e.mode, 0))
	}
	return u.at.explain(e.name, err)
}

func (u *unpacker) link(folder int, e entry) error {
	names := strings.Split(e.target, "/")
	if slices.ContainsFunc(names, func(name string) bool { return !validName(name) }) {
		return fmt.Errorf("%w: a link leads out of its root", errDamaged)
	}
	last := len(names) - 1
	first := cursor{path: append([]string{u.at.path[0]}, names[:last]...)}
	defer first.release()
	from, err := first.folder()
	if err != nil {
		return err
	}
	return unix.Linkat(from, names[last], folder, e.name, 0)
}

func (u *unpacker) write(folder int, e entry) error {
	fd, err := unix.Openat(folder, e.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if gone, err := u.fill(fd); err != nil {
		return err
	} else if gone {
		u.holed = true
		return unix.Unlinkat(folder, e.name, 0)
	}
	var stat unix.Stat_t
	if err := cmp.Or(unix.Fchmod(fd, e.mode), setTime(folder, e), unix.Fstat(fd, &stat)); err != nil {
		return err
	}
	stamp := stampOf(&stat)
	u.stamps.add(stamp)
	if stamp.lasts().After(u.latest) {
		u.latest = stamp.lasts()
	}
	return nil
}

// fill writes the next file's content, or reports that there is no such file.
func (u *unpacker) fill(fd int) (gone bool, err error) {
	for offset, written := int64(0), int64(0); ; {
		kind, n, data, err := u.record()
		switch {
		case err != nil:
			return false, err
		case kind == recordGone:
			return true, nil
		case kind == recordEnd && offset > written:
			return false, unix.Ftruncate(fd, offset)
		case kind == recordEnd:
			return false, nil
		case kind == recordHole && n <= uint64(math.MaxInt64-offset):
			offset += int64(n)
		case kind != recordData:
			return false, fmt.Errorf("%w: a record is out of place", errDamaged)
		}
		for len(data) > 0 {
			n, err := unix.Pwrite(fd, data, offset)
			if err != nil {
				return false, err
			}
			data, offset = data[n:], offset+int64(n)
			written = offset
		}
	}
}

func setTime(folder int, e entry) error {
	return unix.UtimesNanoAt(folder, e.name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, e.mtime}, unix.AT_SYMLINK_NOFOLLOW)
}
