package sandbox_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/testbed"
	"github.com/berth/berth/sandbox"
)

const patience = time.Minute

// A rig is a node on a main bus that has JetStream.
type rig struct {
	*sandbox.Node
	main *nats.Conn
}

func newRig(t *testing.T, runner string) rig {
	t.Helper()
	store, err := embedded.OpenStore(t.TempDir())
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	main, err := store.Connect()
	must(t, err)
	t.Cleanup(main.Close)
	node, err := sandbox.NewNode(t.Context(), main, sandbox.NodeOptions{Installation: t.Name() + id.New(), Runner: runner})
	must(t, err)
	t.Cleanup(func() { must(t, node.Close()) })
	return rig{node, main}
}

func newSpec(t *testing.T) sandbox.Spec {
	t.Helper()
	return sandbox.Spec{Session: id.New(), Dir: t.TempDir(), Workspace: t.TempDir()}
}

func (r rig) start(t *testing.T, sandboxID protocol.SandboxID, spec sandbox.Spec) {
	t.Helper()
	must(t, r.Start(t.Context(), sandboxID, spec))
}

var must = expect.NoError

func containers(t *testing.T, session string) []string {
	t.Helper()
	out, err := exec.Command("docker", "ps", "--all", "--filter", "label=berth.session="+session,
		"--format", `{{.Label "berth.sandbox"}}`).Output()
	must(t, err)
	return strings.Fields(string(out))
}

func TestRunnerRunsARedeliveredJobOnce(t *testing.T) {
	r := newRig(t, testbed.Runner(t))
	spec, sandboxID := newSpec(t), protocol.SandboxID(id.New())
	ups := make(chan protocol.Up, 100)
	link, err := protocol.LinkToRunner(r.main, sandboxID, func(up protocol.Up) { ups <- up })
	must(t, err)
	next := func(wanted func(protocol.Up) bool) protocol.Up {
		for {
			select {
			case up := <-ups:
				if wanted(up) {
					return up
				}
			case <-time.After(patience):
				t.Fatal("the runner is silent")
			}
		}
	}
	result := func() protocol.Result { return *next(func(up protocol.Up) bool { return up.Result != nil }).Result }

	r.start(t, sandboxID, spec)
	next(func(up protocol.Up) bool { return up.Hello })
	must(t, link.Send(protocol.Down{Configure: &protocol.Settings{Shell: []string{"bash"}}}))
	job := protocol.Down{Run: &protocol.Job{ID: "one", Script: `return await bash("echo ran >> count; cat count")`}}
	must(t, link.Send(job))
	must(t, link.Send(job)) // while it runs
	first := result()
	must(t, link.Send(job)) // after it ran
	if again := result(); first.Output != "ran\n" || again.Output != first.Output || again.Status != execution.StatusOK {
		t.Errorf("got %+v, and then %+v", first, again)
	}

	// A cancel that overtakes its job keeps it from ever starting.
	must(t, link.Send(protocol.Down{Cancel: "two"}))
	must(t, link.Send(protocol.Down{Run: &protocol.Job{ID: "two", Script: job.Run.Script}}))
	for seen := 0; seen < 2; {
		if got := result(); got.Job == "two" {
			seen++
			if got.Status != execution.StatusCancelled {
				t.Errorf("got %+v", got)
			}
		}
	}
	if count, _ := os.ReadFile(filepath.Join(spec.Workspace, "count")); string(count) != "ran\n" {
		t.Errorf("the count is %q", count)
	}
}

func TestNodeReportsAndRemovesContainers(t *testing.T) {
	r := newRig(t, testbed.Runner(t))
	spec := newSpec(t)
	old, current := protocol.SandboxID(id.New()), protocol.SandboxID(id.New())
	gone, err := r.main.SubscribeSync(old.Gone())
	must(t, err)

	r.start(t, old, spec)
	r.start(t, current, spec)
	if got := containers(t, spec.Session); len(got) != 1 || got[0] != string(current) {
		t.Errorf("the session has the containers %v, want only %s", got, current)
	}
	report, err := gone.NextMsg(patience)
	must(t, err)
	if !strings.Contains(string(report.Data), "137") {
		t.Errorf("the reason is %q", report.Data)
	}

	must(t, r.Close())
	if got := containers(t, spec.Session); len(got) != 0 {
		t.Errorf("Close left %v", got)
	}
}

func TestStartSaysWhatIsWrong(t *testing.T) {
	r := newRig(t, testbed.Runner(t))
	absent := absentImage(t)
	for want, spoil := range map[string]func(*sandbox.Spec){
		"can't pull image " + absent: func(s *sandbox.Spec) { s.Image = absent },
		"--memory":                   func(s *sandbox.Spec) { s.Memory = 512 },
		"--pids":                     func(s *sandbox.Spec) { s.Pids = 3 },
		"--cpus":                     func(s *sandbox.Spec) { s.CPUs = -1 },
		"no-such-runtime":            func(s *sandbox.Spec) { s.Runtime = "no-such-runtime" },
		"--git-write":                func(s *sandbox.Spec) { must(t, os.Symlink(t.TempDir(), filepath.Join(s.Workspace, ".git"))) },
	} {
		spec := newSpec(t)
		spoil(&spec)
		if err := r.Start(t.Context(), protocol.SandboxID(id.New()), spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		if got := containers(t, spec.Session); len(got) != 0 {
			t.Errorf("%s: the failed start left %v", want, got)
		}
	}
}

func TestNewNodeRefusesAnUnusableRunner(t *testing.T) {
	dir := testbed.Workspace(t, map[string]string{"script": "#!/bin/sh\n"})
	for path, want := range map[string]string{
		filepath.Join(dir, "absent"): "no such file",
		filepath.Join(dir, "script"): "not a Linux program",
		"/bin/bash":                  "not statically linked",
	} {
		if _, err := sandbox.NewNode(t.Context(), nil, sandbox.NodeOptions{Runner: path}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", path, err, want)
		}
	}
}

func TestPurgeFollowsNoLink(t *testing.T) {
	outside := testbed.Workspace(t, map[string]string{"keep/file": "mine"})
	must(t, os.Chmod(filepath.Join(outside, "keep"), 0o750))
	dir := testbed.Workspace(t, map[string]string{"home/locked/file": ""})
	must(t, os.Symlink(filepath.Join(outside, "keep"), filepath.Join(dir, "home", "locked", "link")))
	must(t, os.Chmod(filepath.Join(dir, "home", "locked"), 0))

	must(t, sandbox.Purge(t.Context(), id.New(), dir))
	if _, err := os.Lstat(dir); !os.IsNotExist(err) {
		t.Errorf("the folder is still there: %v", err)
	}
	info, err := os.Stat(filepath.Join(outside, "keep"))
	must(t, err)
	if _, err := os.Stat(filepath.Join(outside, "keep", "file")); err != nil || info.Mode().Perm() != 0o750 {
		t.Errorf("the link's target was touched: %v, %v", err, info.Mode())
	}
}
