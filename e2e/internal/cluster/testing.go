package cluster

import (
	"testing"

	"github.com/berth/berth/internal/testbed"
)

// ForTest starts a cluster that is closed when the test ends, and whose logs a
// failed test shows. Without a Program, it runs this checkout's.
func ForTest(tb testing.TB, opts Options) *Cluster {
	tb.Helper()
	if opts.Program == "" {
		opts.Program = testbed.Coordinator(tb)
	}
	c, err := Start(tb.Context(), opts)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if tb.Failed() {
			for _, p := range c.Processes() {
				tb.Logf("the end of %s's log:\n%s", p.Name, tail(p.Log()))
			}
		}
		if err := c.Close(); err != nil {
			tb.Errorf("close the cluster: %v", err)
		}
	})
	return c
}
