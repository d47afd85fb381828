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

// storedEvents counts the messages of a session's log in the server's own JetStream.
func storedEvents(t *testing.T, server *testbed.Server, session string) uint64 {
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
	defer conn.Close()
	js, err := jetstream.New(conn)
	must(t, err)
	stream, err := js.Stream(t.Context(), "BERTH_EVENTS")
	must(t, err)
	subject := "berth.events." + session
	info, err := stream.Info(t.Context(), jetstream.WithSubjectFilter(subject))
	must(t, err)
	return info.State.Subjects[subject]
}
