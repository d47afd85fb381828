package worker

import (
	"strings"
	"testing"

	"github.com/berth/berth/runner/internal/repair"
)

func TestRepairNotice(t *testing.T) {
	for want, repaired := range map[string][]repair.Lines{
		"at line 1. Pass": {{First: 1, Last: 1}},
		"lines 2-5. At least one ${…} was kept as text and not substituted, the first at line 4. Pass": {
			{First: 1, Last: 1}, {First: 2, Last: 5, Kept: 4},
		},
	} {
		if got := describeRepairs(repaired); !strings.Contains(got, want) {
			t.Errorf("the notice is %q, want %q in it", got, want)
		}
	}
}
