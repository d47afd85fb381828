// Package bus owns what Berth's coordinator, node and runner say to each other:
// the subjects, the messages, and the [Link] that carries them over NATS.
//
// Programs that only run agents need nothing from it but [Limits].
package bus

// Places in every sandbox.
const (
	WorkspaceDir = "/workspace"
	ArtifactDir  = "/artifacts"
	StateDir     = "/state"
	HomeDir      = "/home/agent"

	// SocketPath is where the runner reaches its node.
	SocketPath = "/berth/run/bus.sock"
)

// A SandboxID names one life of one container. It is a single subject token.
type SandboxID string

// Down is the subject on which the sandbox receives [Down] messages.
func (id SandboxID) Down() string { return id.subject("down") }

// Up is the subject on which the sandbox sends [Up] messages.
func (id SandboxID) Up() string { return id.subject("up") }

// Gone is the subject on which the node reports the end of the container, with
// the reason as text. The sandbox itself can't publish there.
func (id SandboxID) Gone() string { return id.subject("gone") }

func (id SandboxID) subject(last string) string {
	return "berth.sandbox." + string(id) + "." + last
}
