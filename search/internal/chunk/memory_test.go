package chunk

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func resident(t *testing.T) int {
	t.Helper()
	var size, pages int
	text, err := os.ReadFile("/proc/self/statm")
	if err == nil {
		_, err = fmt.Sscan(string(text), &size, &pages)
	}
	if err != nil {
		t.Fatal(err)
	}
	return pages * os.Getpagesize()
}

func TestALargeParseGivesItsMemoryBack(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs a parse that takes seconds")
	}
	s := NewSplitter()
	defer s.Close()
	before := resident(t)
	s.Split(t.Context(), "c.cpp", []byte(strings.Repeat("a<", 120_000)))
	if kept := (resident(t) - before) >> 20; kept > 60 {
		t.Errorf("%d MiB are kept", kept)
	}
}

func TestOnlyLargeFilesAreParsedOneAtATime(t *testing.T) {
	largeParseLock <- struct{}{}
	defer func() { <-largeParseLock }()
	const code = "def f(): pass\n"
	s := NewSplitter()
	defer s.Close()
	if got := s.Split(t.Context(), "a.py", []byte(code)); got[0].Name != "f" {
		t.Errorf("a small file gave %+v", got)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if got := s.Split(ctx, "a.py", []byte(code+strings.Repeat("\n", largeText))); got[0].Name != "" {
		t.Errorf("a large file was parsed out of turn: %+v", got)
	}
}
