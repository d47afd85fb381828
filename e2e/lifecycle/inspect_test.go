package lifecycle

import (
	"io"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/internal/testbed"
)

func readMetrics(t *testing.T, server *testbed.Server) map[string]float64 {
	t.Helper()
	body, err := server.Client(t, server.AdminKey).Metrics(t.Context())
	must(t, err)
	defer body.Close()
	text, err := io.ReadAll(body)
	must(t, err)
	metrics := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		metrics[name], _ = strconv.ParseFloat(value, 64)
	}
	return metrics
}

// dial connects to the server's own JetStream. The caller closes the connection.
func dial(t *testing.T, server *testbed.Server) jetstream.JetStream {
	t.Helper()
	var dir string
	_ = filepath.WalkDir(server.DataDir, func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == "store.sock" {
			dir = filepath.Dir(path)
		}
		return nil
	})
	conn, err := embedded.DialStore(dir)
	must(t, err)
	js, err := jetstream.New(conn)
	must(t, err)
	return js
}

// snapshotBytes is the size of the object stores.
func snapshotBytes(t *testing.T, server *testbed.Server) (bytes uint64) {
	t.Helper()
	js := dial(t, server)
	defer js.Conn().Close()
	stores := js.ObjectStores(t.Context())
	for status := range stores.Status() {
		bytes += status.Size()
	}
	must(t, stores.Error())
	return bytes
}

// storedEvents counts the messages of a session's log.
func storedEvents(t *testing.T, server *testbed.Server, session string) uint64 {
	t.Helper()
	js := dial(t, server)
	defer js.Conn().Close()
	stream, err := js.Stream(t.Context(), "BERTH_EVENTS")
	must(t, err)
	subject := "berth.events." + session
	info, err := stream.Info(t.Context(), jetstream.WithSubjectFilter(subject))
	must(t, err)
	return info.State.Subjects[subject]
}
