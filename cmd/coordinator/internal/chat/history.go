package chat

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth/berth/internal/plain"
)

const (
	maxEntries     = 1000
	maxEntryBytes  = 32 << 10 // a longer message isn't remembered
	maxHistoryFile = 1 << 20  // When the file exceeds this, its older half is dropped.
)

// A history holds earlier messages. Its file has one JSON string a line, and
// several chats may append to it at once.
type history struct {
	path    string // empty if there is no file
	entries []string

	back  int    // how many entries back the editor is
	draft string // what the editor held before it went back
}

// load reads the file, and skips lines that are damaged.
func (h *history) load() error {
	if h.path == "" {
		return nil
	}
	data, err := readTail(h.path, maxHistoryFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for line := range bytes.Lines(data) {
		var entry string
		if json.Unmarshal(line, &entry) == nil {
			h.remember(plain.Text(entry))
		}
	}
	return err
}

// remember adds text to the entries in memory, and reports whether it qualified as one.
func (h *history) remember(text string) bool {
	if n := len(h.entries); text == "" || len(text) > maxEntryBytes || n > 0 && h.entries[n-1] == text {
		return false
	}
	h.entries = append(h.entries[max(len(h.entries)+1-maxEntries, 0):], text)
	return true
}

// add remembers a message and appends it to the file. After an error, it stops writing to the file.
func (h *history) add(text string) error {
	h.rewind()
	if !h.remember(text) || h.path == "" {
		return nil
	}
	err := h.save(text)
	if err != nil {
		h.path = ""
	}
	return err
}

func (h *history) rewind() { h.back, h.draft = 0, "" }

// step returns the text that is by entries further back than the current one.
func (h *history) step(by int, current string) (string, bool) {
	back := h.back + by
	if back < 0 || back > len(h.entries) {
		return "", false
	}
	if h.back == 0 {
		h.draft = current
	}
	h.back = back
	if back == 0 {
		return h.draft, true
	}
	return h.entries[len(h.entries)-back], true
}

func (h *history) save(text string) (err error) {
	line, err := json.Marshal(text)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(h.path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(h.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	if err := f.Chmod(0o600); err != nil {
		return err
	}
	if info.Size() > maxHistoryFile {
		kept, err := readTail(h.path, maxHistoryFile/2)
		if err != nil {
			return err
		}
		if err := f.Truncate(0); err != nil {
			return err
		}
		_, kept, _ = bytes.Cut(kept, []byte("\n"))
		line = append(kept, line...)
	}
	_, err = f.Write(append(line, '\n'))
	return err
}

// readTail returns the last n bytes of a file.
func readTail(path string, n int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(f, max(info.Size()-n, 0), n))
}
