package imagebuild

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestLock(t *testing.T) {
	name := "berth-test-" + rand.Text()
	file := filepath.Join(lockDir, name+".lock")
	must(t, createReadable(file)) // As a killed process leaves it.
	unlock, err := lock(t.Context(), name, func() { t.Fatal("waited for a free lock") })
	must(t, err)
	info, err := os.Stat(file)
	must(t, err)
	if info.Mode().Perm()&0o004 == 0 {
		t.Errorf("other users can't open a file of mode %s", info.Mode())
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := lock(ctx, name, cancel); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled wait returned %v", err)
	}

	unlock, err = lock(t.Context(), name, unlock)
	must(t, err)
	unlock()
	if _, err := os.Stat(file); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the file is left: %v", err)
	}
}
