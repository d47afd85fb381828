package index

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestOnlyASettledStampIsTrusted(t *testing.T) {
	root := t.TempDir()
	name, start := filepath.Join(root, "a"), time.Now()
	if err := os.WriteFile(name, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if err := os.Chtimes(name, time.Time{}, start.Add(-time.Hour)); err != nil {
		t.Fatal(err)
	}
	for age, want := range map[time.Duration]bool{-time.Hour: false, time.Second: false, time.Hour: true} {
		tree := NewTree(root)
		tree.Now = func() time.Time { return start.Add(age) }
		var stamps [2]fingerprint
		for i := range stamps {
			files, err := tree.scan(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			stamps[i] = files[0].fingerprint
		}
		if got := stamps[0].Same(stamps[1]); got != want {
			t.Errorf("%v after a change, Same is %t", age, got)
		}
	}
}
