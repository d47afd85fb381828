// Package proptest runs property tests from a fixed seed, so that a failure is
// the same on every machine. RAPID_SEED or -rapid.seed explores other inputs.
package proptest

import (
	"cmp"
	"flag"
	"os"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

const defaultSeed = "7420"

var seed = sync.OnceValue(func() error {
	value := flag.Lookup("rapid.seed").Value
	if value.String() != "0" {
		return nil
	}
	return value.Set(cmp.Or(os.Getenv("RAPID_SEED"), defaultSeed))
})

// Check fails t if it finds an input for which the property does not hold.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if err := seed(); err != nil {
		t.Fatalf("seed the property test: %v", err)
	}
	rapid.Check(t, property)
}
