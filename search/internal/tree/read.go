package tree

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

// Read returns the content of a scanned file, up to the size it had then. If
// it has grown, so that this is not all, the next scan gives it another stamp.
// Any goroutine may call Read.
func (t *Tree) Read(file File) ([]byte, error) {
	// The flags matter if a link or a FIFO has taken the file's place since.
	f, err := os.OpenFile(filepath.Join(t.root, file.Path), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("read %s: not a regular file", file.Path)
	}
	data := make([]byte, file.Size)
	_, err = io.ReadFull(f, data)
	return data, err
}
