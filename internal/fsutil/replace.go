package fsutil

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// ReplaceFile writes content to a new file of mode 0600, and renames that to
// path. Readers see the old file or all of the new one. Whatever is at path is
// never opened, so a FIFO there can't block the call and a link is not followed.
//
// It is for files that can be made again, and does not sync them to disk, which
// would take milliseconds for each.
func ReplaceFile(path string, content io.Reader) error {
	temp, err := os.CreateTemp(filepath.Dir(path), ".berth-temp-")
	if err != nil {
		return err
	}
	_, err = io.Copy(temp, content)
	err = errors.Join(err, temp.Close())
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return nil
}
