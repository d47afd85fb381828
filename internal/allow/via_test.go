package allow_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/berth/berth/internal/allow"
	"github.com/berth/berth/internal/expect"
)

func TestDialVia(t *testing.T) {
	for name, tt := range map[string]struct {
		rules, answer, target string
		handed, direct        string // what the other proxy and the dialler are given
		cause                 string // in the error, if neither is
	}{
		"a listed name":                  {rules: "a.test", answer: public, target: "a.test", handed: "a.test:443"},
		"one that doesn't resolve":       {rules: "a.test", target: "a.test", handed: "a.test:443"},
		"one with a private address":     {rules: "a.test", answer: "10.0.0.1", target: "a.test", cause: "a private address"},
		"one with a listed address":      {rules: "a.test 10.0.0.1:443", answer: "10.0.0.1", target: "a.test", handed: "a.test:443"},
		"one with mixed addresses":       {rules: "a.test", answer: "10.0.0.1 " + public, target: "a.test", handed: public + ":443"},
		"one on this machine":            {rules: "a.test 127.0.0.1:443", answer: "127.0.0.1", target: "a.test", direct: "127.0.0.1:443"},
		"a set's folder":                 {rules: "@go", target: "storage.googleapis.com", handed: "storage.googleapis.com:443"},
		"a wildcard":                     {rules: "*.a.test", answer: public, target: "b.a.test", handed: public + ":443"},
		"a wildcard, unresolved":         {rules: "*.a.test", target: "b.a.test", cause: "--allow-host b.a.test"},
		"a wildcard, private":            {rules: "*.a.test", answer: "10.0.0.1", target: "b.a.test", cause: "a private address"},
		"a wildcard, and the name":       {rules: "*.a.test b.a.test", target: "b.a.test", handed: "b.a.test:443"},
		"the name for another port":      {rules: "*.a.test b.a.test:22", answer: public, target: "b.a.test", handed: public + ":443"},
		"an address":                     {rules: "10.0.0.1:22", target: "10.0.0.1:22", handed: "10.0.0.1:22"},
		"a link-local address":           {rules: "169.254.1.1:22", target: "169.254.1.1:22", direct: "169.254.1.1:22"},
		"a name that is not on the list": {rules: "a.test", answer: public, target: "b.test", cause: "not on the allow-list"},
	} {
		t.Run(name, func(t *testing.T) {
			r := &recorder{answer: tt.answer}
			list, err := allow.New(strings.Fields(tt.rules), r, r)
			expect.NoError(t, err)
			target, err := allow.ParseTarget(tt.target, 443)
			expect.NoError(t, err)
			var handed []string
			_, err = list.Dial(t.Context(), target, func(_ context.Context, to allow.Target) (net.Conn, error) {
				handed = append(handed, to.String())
				return nil, errRecorded
			})
			if strings.Join(handed, " ") != tt.handed || strings.Join(r.dialled, " ") != tt.direct {
				t.Errorf("handed over %q and dialled %q, want %q and %q", handed, r.dialled, tt.handed, tt.direct)
			}
			expect.Contains(t, fmt.Sprint(err), tt.cause)
		})
	}
}
