package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"syscall"

	"github.com/berth/berth/internal/charset"
	"github.com/berth/berth/internal/hostpath"
	"github.com/berth/berth/internal/size"
)

var (
	errTooLarge = fmt.Errorf("it is larger than %s", size.Format(maxFile))
	errTooMany  = fmt.Errorf("it and all after it are past the limit of %d files and folders, or %s", maxVisits, size.Format(maxTotal))
)

// A hostSearch reads the user's and plugins' files. It follows their links,
// and leaves each path that leads into the workspace to the sandbox.
type hostSearch struct {
	roots     []root
	workspace hostpath.Workspace

	found         []finding
	inWorkspace   []place
	visits, total int
	full          bool
}

func (s *hostSearch) visit(p place) {
	r := s.roots[p.Root]
	isFile := r.take.MatchString(p.Rel)
	if s.full || !isFile && p.Rel != "" && !r.enter.MatchString(p.Rel+"/") {
		return
	}
	if s.visits++; s.visits > maxVisits || s.total > maxTotal {
		s.full = true
		s.fail(p, errTooMany)
		return
	}
	name := r.join(p.Rel)
	if rest, ok := s.workspace.Enters(name); ok {
		p.Path = path.Clean(rest)
		s.inWorkspace = append(s.inWorkspace, p)
		return
	}
	if isFile {
		text, err := readText(os.OpenFile, name)
		if err != nil {
			s.fail(p, err)
			return
		}
		s.total += len(text)
		s.found = append(s.found, finding{place: p, Text: text})
		return
	}

	entries, err := os.ReadDir(name)
	switch {
	case p.Rel == "" && r.source == User: // an account need not have a home
	case p.Rel != "" && errors.Is(err, syscall.ENOTDIR): // some other file
	case err != nil:
		s.fail(p, err)
	}
	for _, entry := range entries {
		s.visit(place{Root: p.Root, Rel: path.Join(p.Rel, entry.Name())})
	}
}

func (s *hostSearch) fail(p place, err error) {
	s.found = append(s.found, finding{place: p, Problem: withoutPath(err).Error()})
}

func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// readText reads a regular file of bounded size, in any common encoding.
func readText(open hostpath.Opener, name string) (string, error) {
	data, err := hostpath.ReadFile(open, name, maxFile)
	if err != nil {
		return "", err
	}
	return decodeText(data)
}

func decodeText(data []byte) (string, error) {
	if len(data) > maxFile {
		return "", errTooLarge
	}
	text, _, ok := charset.Decode(data)
	if !ok {
		return "", errors.New("it is not text")
	}
	return text, nil
}
