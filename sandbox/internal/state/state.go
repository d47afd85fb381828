// Package state owns what a hosted node keeps on disk:
//
//	node.json         its id, and the installation that it serves
//	copies/ID.json    a copy's [Record]
//	copies/ID.purged  the mark of a copy that must not come back
//	files/FOLDER/     what is mounted into one copy's containers
//
// A folder that no record names is a stray.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/berth/berth/internal/id"
)

const (
	format = 1

	nodeFile      = "node.json"
	lockFile      = "node.lock"
	copiesDir     = "copies"
	filesDir      = "files"
	partialSuffix = ".partial"
)

type versioned struct {
	Format int `json:"format"`
}

type identity struct {
	versioned
	ID           string `json:"id"`
	Installation string `json:"installation,omitempty"`
}

// A Dir is a node's folder, locked. Calls about different copies may be concurrent.
type Dir struct {
	path string
	lock *flock.Flock
	node identity
}

// Open locks the folder at path, and makes it if there is none.
func Open(path string) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{copiesDir, filesDir} {
		if err := os.MkdirAll(filepath.Join(path, name), 0o700); err != nil {
			return nil, fmt.Errorf("make the node's folder: %w", err)
		}
	}
	d := &Dir{path: path, lock: flock.New(filepath.Join(path, lockFile))}
	switch locked, err := d.lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("lock %s: %w", path, err)
	case !locked:
		return nil, fmt.Errorf("another node is using %s: stop it, or choose another --data-dir", path)
	}

	file := filepath.Join(path, nodeFile)
	if err = read(file, &d.node); errors.Is(err, fs.ErrNotExist) {
		d.node = identity{versioned: versioned{format}, ID: id.New()}
		err = write(file, d.node)
	} else if err == nil && !id.Valid(d.node.ID) {
		err = damaged(file, errors.New("it has no id"))
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Close releases the folder. It may be called twice.
func (d *Dir) Close() error { return d.lock.Close() }

// Path returns the folder's absolute path.
func (d *Dir) Path() string { return d.path }

// Node returns the node's id.
func (d *Dir) Node() string { return d.node.ID }

// Installation returns the one that the node serves, or "" if it knows of none.
func (d *Dir) Installation() string { return d.node.Installation }

// SetInstallation must not be concurrent with Installation.
func (d *Dir) SetInstallation(installation string) error {
	node := d.node
	node.Installation = installation
	if err := write(filepath.Join(d.path, nodeFile), node); err != nil {
		return err
	}
	d.node.Installation = installation
	return nil
}

// Folder returns the path of the folder with the given name.
func (d *Dir) Folder(name string) string { return filepath.Join(d.path, filesDir, name) }

// Folders returns the name of every folder.
func (d *Dir) Folders() ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(d.path, filesDir))
	var names []string
	for _, entry := range entries {
		if id.Valid(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func read[T identity | storedRecord](path string, value *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var v versioned
	if err := json.Unmarshal(data, &v); err != nil {
		return damaged(path, err)
	}
	if v.Format != format {
		return fmt.Errorf("%s is in format %d, and this version of Berth reads format %d: run the version that wrote it", path, v.Format, format)
	}
	if err := json.Unmarshal(data, value); err != nil {
		return damaged(path, err)
	}
	return nil
}

func damaged(path string, cause error) error {
	return fmt.Errorf("%s is damaged (%w): restore it, or remove it to give up what it describes", path, cause)
}

// write replaces the file at path, atomically and durably.
func write[T identity | storedRecord](path string, value T) error {
	f, err := os.OpenFile(path+partialSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return fmt.Errorf("save the node's state: %w", err)
	}
	if err = errors.Join(json.NewEncoder(f).Encode(value), f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("save the node's state: %w", errors.Join(err, os.Remove(f.Name())))
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
