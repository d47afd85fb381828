package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/sandbox/internal/disk"
	"github.com/berth/berth/sandbox/internal/quota"
)

const (
	recordSuffix = ".json"
	purgedSuffix = ".purged"
)

// A Record is what a node knows of one copy. It holds no secret's value.
type Record struct {
	Copy  control.Volume `json:"copy"`
	Epoch uint64         `json:"epoch"`

	// Folder names the copy's files, which may be older than the copy.
	Folder string       `json:"folder"`
	Limits quota.Limits `json:"limits"`

	// Used is exact if there is no Container.
	Used disk.Usage `json:"used"`

	// Unsynced is the [Boot] in which the files were restored, until they are
	// known to be on the disk. In another they can't be taken for whole.
	Unsynced string `json:"unsynced,omitempty"`

	Container Container `json:"container,omitzero"`

	// Sandbox is the id that Container is attached to.
	Sandbox protocol.SandboxID `json:"sandbox,omitempty"`
}

// A Container is what it takes to adopt one.
type Container struct {
	Spec control.Container `json:"spec"`

	// Gate is what its runner calls itself, and Pin is how that proves it.
	Gate protocol.SandboxID `json:"gate"`
	Pin  string             `json:"pin"`

	// Authority signs its proxy's certificates. Nothing else trusts it.
	Authority string `json:"authority"`
}

// Boot names this run of the machine, or where that is unknown, of the program.
var Boot = sync.OnceValue(func() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return cmp.Or(strings.TrimSpace(string(boot)), id.New())
})

type storedRecord struct {
	versioned
	Record
}

func (d *Dir) copyFile(copyID, suffix string) string {
	return filepath.Join(d.path, copiesDir, copyID+suffix)
}

// Save stores a record. When it returns, no crash can undo that.
func (d *Dir) Save(r Record) error {
	return write(d.copyFile(r.Copy.ID, recordSuffix), storedRecord{versioned{format}, r})
}

// Records returns every record. It fails on a damaged one, whose files would
// otherwise pass for strays. It must not be called during a Save.
func (d *Dir) Records() ([]Record, error) {
	entries, err := os.ReadDir(filepath.Join(d.path, copiesDir))
	if err != nil {
		return nil, err
	}
	var records []Record
	for _, entry := range entries {
		path := filepath.Join(d.path, copiesDir, entry.Name())
		switch filepath.Ext(path) {
		case partialSuffix:
			_ = os.Remove(path) // it does no harm if it stays
		case recordSuffix:
			var stored storedRecord
			if err := read(path, &stored); err != nil {
				return nil, err
			}
			if !id.Valid(stored.Folder) || path != d.copyFile(stored.Copy.ID, recordSuffix) {
				return nil, damaged(path, errors.New("it names no folder, or another copy"))
			}
			records = append(records, stored.Record)
		}
	}
	return records, nil
}

// MarkPurged durably replaces a copy's record, if it has one, with an empty
// mark. For a copy with a record, that takes no free space.
func (d *Dir) MarkPurged(copyID string) error {
	mark := d.copyFile(copyID, purgedSuffix)
	err := os.Rename(d.copyFile(copyID, recordSuffix), mark)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(os.WriteFile(mark, nil, 0o600), syncDir(filepath.Dir(mark)))
	}
	if err != nil {
		return fmt.Errorf("mark the copy as purged: %w", err)
	}
	return nil
}

// Purged reports whether a copy has the mark.
func (d *Dir) Purged(copyID string) bool {
	_, err := os.Lstat(d.copyFile(copyID, purgedSuffix))
	return err == nil
}

// ForgetPurged removes the marks that were made before the given time.
func (d *Dir) ForgetPurged(before time.Time) error {
	entries, err := os.ReadDir(filepath.Join(d.path, copiesDir))
	for _, entry := range entries {
		if copyID, ok := strings.CutSuffix(entry.Name(), purgedSuffix); ok {
			if info, statErr := entry.Info(); statErr == nil && info.ModTime().Before(before) {
				err = errors.Join(err, os.Remove(d.copyFile(copyID, purgedSuffix)))
			}
		}
	}
	return err
}
