// Package id makes the names of sessions, sandboxes and jobs. They are safe as
// file names, container names and NATS subject tokens.
package id

import (
	"crypto/rand"
	"strings"
)

// length gives an id 60 random bits.
const length = 12

// New returns a random id.
func New() string {
	return strings.ToLower(rand.Text()[:length])
}

// Valid reports whether s is as safe to use as an id from [New].
func Valid(s string) bool {
	const maxLength = 64
	return s != "" && len(s) <= maxLength && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-'
	})
}
