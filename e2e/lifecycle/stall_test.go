package lifecycle

import (
	"bytes"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/e2e/internal/cluster"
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
	t.Run("with its container", func(t *testing.T) {
		t.Parallel()
		returnWhileGivenUp(t, func(_ *cluster.Cluster, s *session) { s.openGate() })
	})
	t.Run("without its container", func(t *testing.T) {
		t.Parallel()
		returnWhileGivenUp(t, func(all *cluster.Cluster, _ *session) {
			containers, err := all.Containers(t.Context())
			must(t, err)
			must(t, exec.CommandContext(t.Context(), "docker", "kill", containers[0].ID).Run())
		})
	})
}

// returnWhileGivenUp sends work to a node that is back while its loss is being
// stored. Its waits are short of the store's patience, and one that ends too soon
// only lets the test miss a fault.
func returnWhileGivenUp(t *testing.T, endScript func(*cluster.Cluster, *session)) {
	t.Helper()
	all, c, _ := startCluster(t, 1, 4, soonLost)
	s, node := newSession(t, all.Dir, c), all.Nodes[0]
	var requests sync.WaitGroup
	t.Cleanup(requests.Wait)
	execute := func(script string) <-chan *coordinator.ScriptResult {
		done := make(chan *coordinator.ScriptResult, 1)
		requests.Go(func() {
			result, err := c.Execute(t.Context(), s.id, client.Script{Script: s.own(script)})
			done <- result
			if err != nil {
				t.Error(err)
			}
		})
		return done
	}
	first := execute(gated)
	s.awaitGate()

	held, resume := stallRecords(t, all.Servers[0].URL)
	node.Cut()
	for seen := false; !seen; {
		write, err := held.NextMsg(2 * time.Minute)
		must(t, err)
		seen = bytes.Contains(write.Data, []byte(`"loss"`))
	}
	endScript(all, s)
	node.Heal()
	select {
	case <-first:
	case <-time.After(8 * time.Second):
	}

	second := execute(`await writeFile({path: "written", content: ""})`)
	var refusal error
	requests.Go(func() { refusal = c.PutFile(t.Context(), s.id, "put", strings.NewReader("")) })
	time.Sleep(2 * time.Second)
	resume()
	requests.Wait()
	if t.Failed() {
		return
	}

	_, err := c.Hibernate(t.Context(), s.id) // so that the files come from the copy that counts
	must(t, err)
	files := strings.Fields(s.exec(`return bash("ls")`))
	page, err := c.Events(t.Context(), s.id, 0, 0)
	must(t, err)
	var told []string
	for _, loss := range only[*coordinator.WorkspaceLost](page.Events) {
		told = slices.Concat(told, loss.Jobs, loss.Uploads)
	}
	wantKeptOrTold := func(file, name string) {
		if slices.Contains(files, file) == slices.Contains(told, name) {
			t.Errorf("either %s must be among the files %q, or %s among the losses %q", file, files, name, told)
		}
	}
	wantKeptOrTold(s.own("runs-ID"), only[*coordinator.ScriptStart](page.Events)[0].Job)
	if result := <-second; result.Status == coordinator.StatusOK {
		wantKeptOrTold("written", result.Job)
	} else if result.Status != coordinator.StatusInterrupted {
		t.Errorf("the script ended %s: %s", result.Status, result.Output)
	}
	if status := client.Status(refusal); refusal == nil {
		wantKeptOrTold("put", "put")
	} else if status != http.StatusConflict && status != http.StatusServiceUnavailable {
		t.Errorf("the upload failed with %v", refusal)
	}
}
