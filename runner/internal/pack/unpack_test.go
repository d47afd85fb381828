package pack

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/berth/berth/internal/size"
)

func chunkOf(kind byte, payload []byte) []byte { return zstd.EncodeTo([]byte{format, kind}, payload) }

func indexOf(entries ...entry) (index []byte) {
	entries = slices.Concat([]entry{{kind: entryRoot}}, entries, []entry{{kind: entryLeave}, {kind: entryCut}, {kind: entryEnd}})
	for _, e := range entries {
		index = e.appendTo(index)
	}
	return index
}

var oneByte = []byte{recordData, 1, 'x', recordEnd, 0}

func TestUnpackRefusesWhatIsNotWhole(t *testing.T) {
	t.Parallel()
	file := chunkOf(indexChunk, indexOf(entry{kind: entryFile, name: "file", mode: 0o644}))
	content := chunkOf(contentChunk, oneByte)
	must(t, newTree(t, t.TempDir()).Unpack(feed([][]byte{file, content})))
	for cause, chunks := range map[string][][]byte{
		"it is cut off":      {file},
		"after its end":      {file, content, content},
		"chunk is out of":    {content, file},
		"in format 2":        {{format + 1, indexChunk}},
		"content is cut off": {file, chunkOf(contentChunk, oneByte[:2])},
		"entry is out of":    {file, chunkOf(contentChunk, slices.Repeat(oneByte, 2))},
		"size exceeds":       {chunkOf(indexChunk, make([]byte, 2*size.MiB))},
		"no valid name":      {chunkOf(indexChunk, indexOf(entry{kind: entryFile, name: "../file"})), content},
		"leads out":          {chunkOf(indexChunk, indexOf(entry{kind: entryLink, name: "file", target: "../file"}))},
	} {
		tree := newTree(t, t.TempDir())
		if err := tree.Unpack(feed(chunks)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	up := entry{kind: entrySymlink, name: "up", target: ".."}
	f.Add(indexOf(entry{kind: entryFolder, name: "d", mode: 0o755}, entry{kind: entryFile, name: "f"}, entry{kind: entryLeave},
		entry{kind: entryLink, name: "l", target: "d/f"}), append([]byte{recordHole, 9}, oneByte...))
	f.Add(indexOf(up, entry{kind: entryFolder, name: "up"}, entry{kind: entryFile, name: "outside"}, entry{kind: entryLeave}), oneByte)
	f.Add(indexOf(up, entry{kind: entryLink, name: "l", target: "up/outside"}), oneByte)
	f.Add(indexOf(entry{kind: entrySymlink, name: "f", target: "../outside"}, entry{kind: entryFile, name: "f"}), oneByte)
	f.Fuzz(func(t *testing.T, index, content []byte) {
		tree := newTree(t, t.TempDir())
		tree.Cache = ""
		outside := tree.path("../outside")
		must(t, os.WriteFile(outside, []byte("untouched"), 0o644))
		before := statOf(t, outside)

		_ = tree.Unpack(feed([][]byte{chunkOf(indexChunk, index), chunkOf(contentChunk, content)})) // most inputs are refused
		beside, err := os.ReadDir(filepath.Dir(outside))
		if err != nil || len(beside) != 2 || statOf(t, outside) != before {
			t.Errorf("beside the root are %v, %v, or one has changed", beside, err)
		}
		must(t, filepath.WalkDir(tree.path(""), func(path string, e os.DirEntry, _ error) error {
			if e.IsDir() {
				_ = os.Chmod(path, 0o700) // so that it can be removed
			}
			return nil
		}))
	})
}

func statOf(t *testing.T, path string) (stat unix.Stat_t) {
	t.Helper()
	must(t, unix.Lstat(path, &stat))
	return stat
}

// FuzzLoadCache gives the cache a valid checksum, as a command can.
func FuzzLoadCache(f *testing.F) {
	f.Add(slices.Concat(make([]byte, len(key{})), []byte{1}, make([]byte, sha256.Size)))
	f.Add(slices.Concat(make([]byte, len(key{})), []byte{0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x08}))
	f.Fuzz(func(t *testing.T, records []byte) {
		path, data := filepath.Join(t.TempDir(), "cache"), append([]byte{format}, records...)
		sum := sha256.Sum256(data)
		must(t, os.WriteFile(path, append(sum[:], data...), 0o600))
		loaded := loadCache(path)
		loaded.save(path)
		if !loaded.equal(loadCache(path)) {
			t.Errorf("%v changes when it is saved", loaded)
		}
	})
}
