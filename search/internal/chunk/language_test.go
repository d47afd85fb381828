package chunk

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A sample is a file from testdata. There, each line that starts a chunk ends
// with « and the chunk's name, and PADDING makes what holds it too large to
// stay whole.
type sample struct {
	path, text string
	want       []string
}

func samples(t *testing.T) []sample {
	t.Helper()
	paths, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no samples: %v", err)
	}
	var all []sample
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		s := sample{path: strings.TrimSuffix(filepath.Base(path), ".txt")}
		for i, line := range strings.Split(string(data), "\n") {
			line, name, starts := strings.Cut(line, " «")
			if starts {
				s.want = append(s.want, fmt.Sprintf("%d %s", i+1, name))
			}
			s.text += strings.ReplaceAll(line, "PADDING", strings.Repeat("pad ", looseText/4)) + "\n"
		}
		all = append(all, s)
	}
	return all
}

func TestLanguages(t *testing.T) {
	for _, s := range samples(t) {
		t.Run(s.path, func(t *testing.T) {
			var starts []string
			for _, c := range split(t, s.path, s.text) {
				starts = append(starts, fmt.Sprintf("%d %s", c.StartLine, c.Name))
			}
			if got, want := strings.Join(starts, " | "), strings.Join(s.want, " | "); got != want {
				t.Errorf("chunks start at\n%s\nwant\n%s", got, want)
			}
		})
	}
}
