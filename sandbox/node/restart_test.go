package node_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/sandbox/node"
)

// nodeArg makes the test binary a node, which a test can kill.
const nodeArg = "node"

func TestMain(m *testing.M) {
	if len(os.Args) != 5 || os.Args[1] != nodeArg {
		m.Run()
		return
	}
	conn, err := embedded.DialStore(os.Args[2])
	if err == nil {
		_, err = node.Open(context.Background(), conn, node.Options{Dir: os.Args[3], Runner: os.Args[4], Pool: 1})
	}
	if err != nil {
		log.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // until the test has gone
}

// spawn runs the node in a process of its own.
func (s *service) spawn() (kill func()) {
	s.tb.Helper()
	cmd := exec.CommandContext(s.tb.Context(), os.Args[0], nodeArg, s.storeDir, s.opts.Dir, s.opts.Runner)
	cmd.Stderr = s.tb.Output()
	_, err := cmd.StdinPipe()
	must(s.tb, err)
	must(s.tb, cmd.Start())
	s.process = cmd.Process
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() } // either fails if it is done
	s.tb.Cleanup(kill)
	s.await("the pool is full", func(n control.NodeStatus) bool { return n.Warm == 1 })
	return kill
}

// takeSocket waits for the node to go, and races the runner for its place.
const takeSocket = `import os, socket, time
while not os.path.exists("go"): time.sleep(.01)
while True:
    try:
        s = socket.socket(socket.AF_UNIX); s.connect("/berth/run/bus.sock")
        break
    except OSError: open("trying", "w"); time.sleep(.002)
try:
    s.sendall(b'CONNECT {"auth_token":"mine"}\r\nPING\r\n')
    print("usurped" if any(b"PONG" in line for line in s.makefile("rb")) else "refused")
except OSError: print("refused")`

func TestNodeAdoptsItsContainersAfterAKill(t *testing.T) {
	t.Parallel()
	const secret = "s3cr3t-value-of-the-key"
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "authorized: ", r.Header.Get("Authorization") == secret)
	}))
	defer origin.Close()
	host, fetch := origin.Listener.Addr().String(), `curl -s -H "Authorization: $KEY" `+origin.URL

	s := newDockerService(t, node.Options{Pool: -1})
	kill := s.spawn()
	first := s.session("acme", control.Spec{})
	first.attach().expect("test ! -e "+protocol.CAPath, "")
	first.spec.Secrets = []control.Secret{{Name: "KEY", Value: secret, Host: host}}
	old := first.attach()
	if !old.expect(fetch, "authorized: true").Egress {
		t.Error("the result doesn't say that there is a connection to report")
	}
	polled, err := old.poll()
	if err != nil || polled.Gone != "" || len(polled.Egress) != 1 || polled.Egress[0].Host != host {
		t.Errorf("the poll says %+v, %v", polled, err)
	}
	ca := old.expect("cat "+protocol.CAPath, "CERTIFICATE").Result.Output
	mine, workspace := s.containers(), ""
	job := old.start("echo ran >> count; python3 - <<'END'\n" + takeSocket + "\nEND\ncat count; " + fetch + " > denied; cat denied")
	testbed.Eventually(t, "the job runs", func() bool {
		found, _ := filepath.Glob(filepath.Join(s.opts.Dir, "files", "*", "workspace", "count"))
		if len(found) > 0 {
			workspace = filepath.Dir(found[0])
		}
		return workspace != ""
	})
	wrote := func(name string) func() bool {
		return func() bool { _, err := os.Stat(filepath.Join(workspace, name)); return err == nil }
	}
	s.await("the pool is full again", func(n control.NodeStatus) bool { return n.Warm == 1 })
	old.Epoch++
	_, err = old.poll()
	must(t, err)

	kill()
	must(t, os.WriteFile(filepath.Join(workspace, "go"), nil, 0o644))
	testbed.Eventually(t, "a command tries the socket", wrote("trying"))
	nodeID := s.node()
	if got := s.open().ID(); got != nodeID {
		t.Errorf("node %s came back as %s", nodeID, got)
	}
	if polled, err := old.poll(); err != nil || polled.Gone != "" || !polled.Detached || len(old.gone) > 0 {
		t.Errorf("after the restart, the poll says %+v, %v", polled, err)
	}
	stranger := *old
	stranger.id = protocol.SandboxID(id.New())
	refusal(t, fault.Conflict, "not attached")(nil, stranger.rejoin())
	refusal(t, fault.Fenced, "another owner")(first.tryAttach(false))
	if got := s.containers(); len(got) != 1 || !slices.Contains(mine, got[0]) {
		t.Errorf("of %v, the node now has %v", mine, got)
	}
	testbed.Eventually(t, "the old pool's folder is gone", func() bool { return len(s.folders()) == 1 })
	testbed.Eventually(t, "the job has tried the network", func() bool {
		denied, _ := os.ReadFile(filepath.Join(workspace, "denied"))
		return len(denied) > 0
	})

	current := old
	must(t, errors.Join(current.rejoin(), current.rejoin()))
	if polled, err := current.poll(); err != nil || polled.Gone != "" || polled.Detached {
		t.Errorf("after rejoining, the poll says %+v, %v", polled, err)
	}
	must(t, current.link.Send(protocol.Down{Run: &job}))
	if got := current.result(job).Result.Output; !strings.Contains(got, "refused\nran\n"+host) || !strings.Contains(got, "not on the allow-list") {
		t.Errorf("the job's result is %q", got)
	}
	current.expect(fetch, "authorized: true")
	current.expect("cat "+protocol.CAPath, ca)
	current.expect("curl -s https://"+host+" -v 2>&1 || true", "certificate verify ok")

	// The rules are those of the latest attachment.
	current.spec = control.Spec{AllowHosts: []string{host}}
	current.attach().expect(fetch, "authorized: false")

	must(t, filepath.WalkDir(s.opts.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(secret)) {
				t.Errorf("%s holds the secret", path)
			}
		}
		return err
	}))
}
