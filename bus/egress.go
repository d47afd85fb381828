// Package bus owns the messages that a program which runs agents shares with
// Berth's coordinator, node and runner: the [Limits] that go to a sandbox, and
// the reports of [Egress] that come back. Package embedded has a NATS server to
// carry them.
package bus

// A Verdict says what became of a connection.
type Verdict string

// The verdicts.
const (
	VerdictAllowed Verdict = "allowed"
	VerdictDenied  Verdict = "denied"
	VerdictFailed  Verdict = "failed"  // allowed, but it couldn't be made
	VerdictLimited Verdict = "limited" // refused or cut at a limit
)

// Egress reports a connection out of a sandbox, or under a flood several.
type Egress struct {
	Host    string  `json:"host"` // with its port; "*" stands for many
	Verdict Verdict `json:"verdict"`

	// Connections is 0 for more bytes of one that was reported while open.
	Connections int   `json:"connections"`
	Bytes       int64 `json:"bytes"` // in both directions
}
