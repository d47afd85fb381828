package imagebuild

import (
	"io"
	"strings"
	"testing"
)

func TestToolLog(t *testing.T) {
	for _, tt := range []struct {
		name   string
		writes []string
		want   string
	}{
		{"nothing", []string{"\n \n"}, ""},
		{"pieces", []string{"a", "b\r\nc"}, "\n  ab\n  c"},
		{"colours", []string{"\x1b[91mE: no\n\x1b[0m"}, "\n  E: no"},
		{"credentials", []string{"Err https://me:p@ss@m.test/d\n"}, "\n  Err https://m.test/d"},
		{"long line", []string{strings.Repeat("x", 9999), "y\n"}, "\n  " + strings.Repeat("x", maxLineBytes)},
		{"many lines", []string{"first\n", strings.Repeat("x\n", tailLines)}, strings.Repeat("\n  x", tailLines)},
	} {
		t.Run(tt.name, func(t *testing.T) {
			var log toolLog
			for _, text := range tt.writes {
				_, err := io.WriteString(&log, text)
				must(t, err)
			}
			if got := log.String(); got != tt.want {
				t.Errorf("got %q, want %q", got, tt.want)
			}
		})
	}
}
