package allow

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth/internal/proptest"
)

func TestCovers(t *testing.T) {
	for _, tc := range []struct{ list, yes, no string }{
		{"example.com", "EXAMPLE.com. example.com:443 https://example.com/x", "example.com:22 a.example.com *.example.com"},
		{"example.com:443", "example.com:443", "example.com example.com:80"},
		{"example.com:80 example.com:443", "example.com", "example.com:8080"},
		{"*.example.com", "*.example.com a.b.example.com *.a.example.com:80", "example.com badexample.com *.example.com:22"},
		{"*.a.example.com a.example.com", "b.a.example.com", "*.example.com"},
		{"@pypi", "pypi @PyPI pypi.org", "@npm *.pypi.org"},
		{"pypi.org *.pythonhosted.org", "@pypi", "@go"},
		{"pypi.org", "pypi.org", "@pypi"},
		{"@go", "@go proxy.golang.org", "storage.googleapis.com storage.googleapis.com:443"},
		{"*.golang.org storage.googleapis.com", "@go", "@npm"},
		{"*.golang.org", "proxy.golang.org", "@go"},
		{"localhost:8080", "127.0.0.1:8080 [::1]:8080", "localhost:8081"},
		{"127.0.0.1:8080", "127.1:8080", "localhost:8080"},
		{"* @nothing example.com", "example.com", "* @nothing example.org"},
		{"", "", "example.com"},
	} {
		for want, rules := range map[bool]string{true: tc.yes, false: tc.no} {
			for rule := range strings.FieldsSeq(rules) {
				if Covers(strings.Fields(tc.list), rule) != want {
					t.Errorf("%q covers %q: want %t", tc.list, rule, want)
				}
			}
		}
	}
	if list := []string{"example.com:443", "@pypi"}; !Reaches(list, "example.com") || Reaches(list, "example.com:80") || Reaches(list, "pypi") {
		t.Error("a secret's host should be one host, on port 443 unless it names another")
	}
	if err := Check("ftp://me:hunter2@example.com"); err == nil || strings.Contains(err.Error(), "hunter2") || Check("@go") != nil {
		t.Errorf("a bad rule gave %v", err)
	}
}

func TestCoveredMeansThatNoTargetIsAdded(t *testing.T) {
	rules := rapid.StringMatching(`(\*\.)?([ab]\.){0,2}example\.com(:80|:443|:22)?`)
	names := []string{"example.com"}
	for i := 0; len(names) < 40; i++ { // up to three labels below, one of which no rule has
		names = append(names, "a."+names[i], "b."+names[i], "c."+names[i])
	}
	proptest.Check(t, func(t *rapid.T) {
		list, rule := rapid.SliceOfN(rules, 0, 8).Draw(t, "list"), rules.Draw(t, "rule")
		held, wanted, adds := parseValid(list), parseValid([]string{rule}), false
		for _, name := range names {
			for _, port := range []uint16{22, 80, 443} {
				target := Target{Host: name, Port: port}
				adds = adds || matchesAny(wanted, target) && !matchesAny(held, target)
			}
		}
		if Covers(list, rule) == adds {
			t.Fatalf("it adds a target: %t", adds)
		}
	})
}
