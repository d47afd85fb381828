package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/berth/berth/sandbox/internal/projectcache"
)

// A Cache holds what the local sessions of one project have built and
// downloaded with one toolchain.
type Cache struct {
	Project   string    `json:"project"`   // the folder
	Toolchain string    `json:"toolchain"` // an image's name, or "host"
	Bytes     int64     `json:"bytes"`     // when it was last measured
	Used      time.Time `json:"used"`
}

// Caches lists the caches in a data directory, the last used first.
func Caches(dataDir string) ([]Cache, error) {
	entries, err := projectcache.StoreIn(dataDir).List()
	var caches []Cache
	for _, e := range entries {
		caches = append(caches, Cache{Project: e.Project, Toolchain: e.Toolchain, Bytes: e.Bytes, Used: e.Used})
	}
	return caches, err
}

// ClearCaches removes the caches of a project's folder, or all of them for "".
// It leaves one that a session has open, and returns an error that says so.
func ClearCaches(ctx context.Context, dataDir, project string) error {
	entries, err := projectcache.StoreIn(dataDir).List()
	for _, entry := range entries {
		if project == "" || entry.Project == project {
			err = errors.Join(err, entry.Remove(ctx))
		}
	}
	return err
}
