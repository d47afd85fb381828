package lifecycle

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
)

// stallRecords leaves writes to the sessions' records unanswered, as an election
// of their leader does, and delivers them to held instead.
func stallRecords(t *testing.T, url string) (held *nats.Subscription, resume func()) {
	t.Helper()
	conn, err := nats.Connect(url)
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	must(t, err)
	stream, err := js.Stream(t.Context(), "KV_BERTH_SESSIONS")
	must(t, err)
	config := stream.CachedInfo().Config
	listen := func(subject string) {
		config.Subjects = []string{subject}
		_, err := js.UpdateStream(t.Context(), config)
		must(t, err)
	}
	records := config.Subjects[0]
	held, err = conn.SubscribeSync(records)
	must(t, err)
	listen("stalled")
	return held, func() { listen(records) }
}

func TestNodeThatReturnsWhileItIsGivenUpLosesNothingUntold(t *testing.T) {
	t.Parallel()
	all, c, _ := startCluster(t, 1, 4, soonLost)
	s, node := newSession(t, all.Dir, c), all.Nodes[0]
	var requests sync.WaitGroup
	defer requests.Wait()
	execute := func(script string) (job string) {
		result, err := c.Execute(t.Context(), s.id, client.Script{Script: s.own(script)})
		if err != nil {
			t.Error(err)
		} else if result.Status == coordinator.StatusOK {
			job = result.Job
		}
		return job
	}
	requests.Go(func() { execute(gated) })
	s.awaitGate()

	held, resume := stallRecords(t, all.Servers[0].URL)
	node.Cut()
	for seen := false; !seen; {
		write, err := held.NextMsg(2 * time.Minute)
		must(t, err)
		seen = bytes.Contains(write.Data, []byte(`"loss"`))
	}
	s.openGate()
	node.Heal()
	requests.Wait()

	var job string
	var refusal error
	requests.Go(func() { job = execute(`await writeFile({path: "written", content: ""})`) })
	requests.Go(func() { refusal = c.PutFile(t.Context(), s.id, "put", strings.NewReader("")) })
	time.Sleep(time.Second) // a shorter wait would only let the test miss a fault
	resume()
	requests.Wait()

	// The record has settled once a write has gone through.
	_, err := c.Hibernate(t.Context(), s.id)
	must(t, err)
	files := strings.Fields(s.exec(`return bash("ls")`))
	page, err := c.Events(t.Context(), s.id, 0, 0)
	must(t, err)
	var told []string
	for _, loss := range only[*coordinator.WorkspaceLost](page.Events) {
		told = slices.Concat(told, loss.Jobs, loss.Uploads)
	}
	if job != "" && slices.Contains(files, "written") == slices.Contains(told, job) {
		t.Errorf("job %s must be either kept or lost: the files are %q, and the losses %q", job, files, told)
	}
	if refusal == nil && slices.Contains(files, "put") == slices.Contains(told, "put") {
		t.Errorf("the upload must be either kept or lost: the files are %q, and the losses %q", files, told)
	}
}
