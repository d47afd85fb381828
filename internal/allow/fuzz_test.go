package allow_test

import (
	"strings"
	"testing"

	"github.com/berth/berth/internal/allow"
)

// FuzzParseTarget checks that a target has one spelling, so that the host which
// a rule is checked against is the one that is dialled.
func FuzzParseTarget(f *testing.F) {
	for _, seed := range []string{"Example.COM.", "[::ffff:127.0.0.1]:80", "0x7f.1", "bücher.example:443", "a@b", "[fe80::1%eth0]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, authority string) {
		target, err := allow.ParseTarget(authority, 443)
		if err != nil {
			return
		}
		again, err := allow.ParseTarget(target.String(), 0)
		if err != nil || again != target || strings.ContainsAny(target.Host, " \r\n\x00/@") {
			t.Errorf("%q is %q, and then %q, %v", authority, target, again, err)
		}
	})
}
