package expect

import (
	"testing"

	"go.uber.org/goleak"
)

// NoLeaksButNATS runs the tests of a package that starts NATS clusters, and fails
// if they leave goroutines. It excuses a replica's store, which a server leaves
// running if it is shut down while it makes that replica.
func NoLeaksButNATS(m *testing.M) {
	const server = "github.com/nats-io/nats-server/v2/server"
	goleak.VerifyTestMain(m,
		goleak.IgnoreTopFunction(server+".(*fileStore).flushStreamStateLoop"),
		goleak.IgnoreTopFunction(server+"/ats.Register.func1"))
}
