package transfer

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/fault"
)

// maxLinks is how many symbolic links Linux follows for one path.
const maxLinks = 40

// resolve returns the path without links that name leads to in root. Nothing
// need be there. It is root that keeps a transfer inside; this says why a path
// is refused, and follows the absolute links that stay inside, which root won't.
func resolve(root *os.Root, name string) (string, error) {
	if err := checkPath(name); err != nil {
		return "", err
	}
	done, rest := ".", strings.Split(name, "/")
	var links []string
	leadsOut := func() error {
		return fault.Invalid.Errorf("%.200q leads out of %s, through the link %.200q", name, root.Name(), links[len(links)-1])
	}
	for len(rest) > 0 {
		next := path.Join(done, rest[0])
		rest = rest[1:]
		if next == ".." {
			return "", leadsOut()
		}
		target, err := root.Readlink(next)
		if err != nil { // no link is there; any other trouble shows when it is opened
			done = next
			continue
		}
		links = append(links, next)
		if len(links) > maxLinks {
			return "", fault.Invalid.Errorf("%.200q leads through too many links", name)
		}
		if path.IsAbs(target) {
			inside, ok := strings.CutPrefix(target+"/", root.Name()+"/")
			if !ok {
				return "", leadsOut()
			}
			done, target = ".", inside
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return done, nil
}

func checkPath(name string) error {
	switch parts := strings.Split(name, "/"); {
	case name == "":
		return fault.Invalid.Errorf("the path is empty")
	case strings.ContainsRune(name, 0):
		return fault.Invalid.Errorf("the path %.200q has a NUL in it", name)
	case path.IsAbs(name):
		return fault.Invalid.Errorf("the path %.200q is absolute, and must be relative", name)
	case slices.Contains(parts, ".."):
		return fault.Invalid.Errorf(`the path %.200q has ".." in it`, name)
	case slices.ContainsFunc(parts, func(part string) bool { return len(part) > unix.NAME_MAX }):
		return fault.Invalid.Errorf("the path %.200q has too long a name in it", name)
	case strings.HasSuffix(name, "/"):
		return fault.Invalid.Errorf("the path %.200q names a directory, not a file", name)
	}
	return nil
}

// checkRegular refuses all but a regular file.
func checkRegular(name string, info fs.FileInfo) error {
	what := "a device"
	switch info.Mode().Type() {
	case 0:
		return nil
	case fs.ModeDir:
		what = "a directory"
	case fs.ModeNamedPipe:
		what = "a named pipe"
	case fs.ModeSocket:
		what = "a socket"
	}
	return fault.Invalid.Errorf("%.200q is %s, not a regular file", name, what)
}
