package bus

// A sandbox's only way out is an HTTP proxy, which its node serves on a socket.
const (
	EgressSocketPath = "/berth/run/egress.sock"

	// CAPath holds the certificate that the proxy signs with, where it has to
	// read HTTPS to put in a secret. It exists only in a session with secrets.
	CAPath = "/berth/run/ca.pem"

	// RefusalHeader is on each response with which the proxy refuses a
	// connection. It has one line that names the host, and what would allow it.
	RefusalHeader = "Berth-Refusal"

	// EgressHeader is set by the node on the NATS messages that it relays from
	// a sandbox, while it has connections to report.
	EgressHeader = "Berth-Egress"
)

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
