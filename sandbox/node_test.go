package sandbox_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/bus"
	"github.com/berth/berth/bus/embedded"
	"github.com/berth/berth/internal/id"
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

func (r rig) start(t *testing.T, sandboxID bus.SandboxID, spec sandbox.Spec) {
	t.Helper()
	must(t, r.Start(t.Context(), sandboxID, spec))
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func containers(t *testing.T, session string) []string {
	t.Helper()
	out, err := exec.Command("docker", "ps", "--all", "--filter", "label=berth.session="+session,
		"--format", `{{.Label "berth.sandbox"}}`).Output()
	must(t, err)
	return strings.Fields(string(out))
}

// An impostor is a container whose PID 1 says what the test wants on its socket.
type impostor struct {
	t   *testing.T
	id  bus.SandboxID
	dir string
}

func (r rig) impostor(t *testing.T) impostor {
	t.Helper()
	spec, sandboxID := newSpec(t), bus.SandboxID(id.New())
	r.start(t, sandboxID, spec)
	return impostor{t, sandboxID, spec.Workspace}
}

func (i impostor) send(lines ...string) {
	path := filepath.Join(i.dir, "send")
	must(i.t, os.WriteFile(path+".new", []byte(strings.Join(lines, "\r\n")+"\r\n"), 0o644))
	must(i.t, os.Rename(path+".new", path))
}

// await returns all that the socket has said, once that includes want.
func (i impostor) await(want string) (received string) {
	testbed.Eventually(i.t, "the socket says "+want, func() bool {
		data, _ := os.ReadFile(filepath.Join(i.dir, "received"))
		received = string(data)
		return strings.Contains(received, want)
	})
	return received
}

func pub(subjectAndReply, data string) string {
	return fmt.Sprintf("PUB %s %d\r\n%s", subjectAndReply, len(data), data)
}

func TestSocketReachesOnlyItsOwnSubjects(t *testing.T) {
	r := newRig(t, testbed.Build(t, "impostor", "sandbox/testdata/impostor", "-tags", "netgo"))
	everything, err := r.main.SubscribeSync(">")
	must(t, err)
	victim := r.impostor(t)
	victim.send("CONNECT {}", "SUB "+victim.id.Down()+" 1", "PING")
	victim.await("PONG")

	attacker := r.impostor(t)
	attacker.send(
		`CONNECT {"user":"`+string(victim.id)+`","auth_token":"guess","headers":true}`,
		"SUB > 1", "SUB berth.sandbox.*.down 2", "SUB "+victim.id.Down()+" 3", "SUB "+victim.id.Up()+" 4",
		"SUB _INBOX.> 5", "SUB $SYS.> 6", "SUB "+attacker.id.Down()+" 7",
		pub(victim.id.Down(), "forged"), pub(victim.id.Up(), "forged"),
		pub(victim.id.Gone(), "forged"), pub(attacker.id.Gone(), "forged"),
		pub("berth.events.x", "forged"), pub("$JS.API.STREAM.LIST "+attacker.id.Down(), "{}"),
		pub("$SYS.REQ.SERVER.PING "+attacker.id.Down(), "{}"),
		pub(attacker.id.Up()+" "+victim.id.Down(), "own"),
	)

	// Messages keep their order, so a forged one would have come first.
	first, err := everything.NextMsg(patience)
	must(t, err)
	if first.Subject != attacker.id.Up() || string(first.Data) != "own" || first.Reply != "" {
		t.Errorf("the main bus got %q on %s with the reply subject %q", first.Data, first.Subject, first.Reply)
	}

	must(t, r.main.Publish(victim.id.Down(), []byte("secret")))
	if got := victim.await("secret"); strings.Contains(got, "forged") {
		t.Errorf("the victim got a forged message:\n%s", got)
	}
	must(t, r.main.PublishMsg(&nats.Msg{
		Subject: attacker.id.Down(), Reply: "private.reply", Data: []byte("last"), Header: nats.Header{"Private": {"header"}},
	}))
	got := attacker.await("last")
	if n := strings.Count(got, "\nMSG "); n != 1 || strings.Contains(strings.ToLower(got), "private") || strings.Contains(got, `"jetstream":true`) {
		t.Errorf("the attacker got more than its one bare message:\n%s", got)
	}
	if n := strings.Count(got, "Permissions Violation"); n != 13 {
		t.Errorf("%d of 13 attempts were refused:\n%s", n, got)
	}
}

func TestSocketHangsUpOnTricks(t *testing.T) {
	r := newRig(t, testbed.Build(t, "impostor", "sandbox/testdata/impostor", "-tags", "netgo"))
	for name, trick := range map[string]func(bus.SandboxID) string{
		"another identity": func(bus.SandboxID) string { return `CONNECT {"auth_token":"guess"}` },
		"headers":          func(id bus.SandboxID) string { return "HPUB " + id.Up() + " 18 18\r\nNATS/1.0\r\nA: b\r\n\r\n" },
		"a huge message":   func(id bus.SandboxID) string { return "PUB " + id.Up() + " 999999999" },
	} {
		t.Run(name, func(t *testing.T) {
			i := r.impostor(t)
			up, err := r.main.SubscribeSync(i.id.Up())
			must(t, err)
			i.send("CONNECT {}", trick(i.id), pub(i.id.Up(), "after"))
			i.await("HUNG UP")
			must(t, r.Stop(t.Context(), i.id))
			must(t, r.main.Flush())
			if n, _, _ := up.Pending(); n != 0 {
				t.Errorf("%d messages got through", n)
			}
		})
	}
}

func TestRunnerRunsARedeliveredJobOnce(t *testing.T) {
	r := newRig(t, testbed.Runner(t))
	spec, sandboxID := newSpec(t), bus.SandboxID(id.New())
	ups := make(chan bus.Up, 100)
	link, err := bus.LinkToRunner(r.main, sandboxID, func(up bus.Up) { ups <- up })
	must(t, err)
	next := func(wanted func(bus.Up) bool) bus.Up {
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
	result := func() bus.Result { return *next(func(up bus.Up) bool { return up.Result != nil }).Result }

	r.start(t, sandboxID, spec)
	next(func(up bus.Up) bool { return up.Hello })
	must(t, link.Send(bus.Down{Configure: &bus.Settings{Shell: []string{"bash"}}}))
	job := bus.Down{Run: &bus.Job{ID: "one", Script: `return await bash("echo ran >> count; cat count")`}}
	must(t, link.Send(job))
	must(t, link.Send(job)) // while it runs
	first := result()
	must(t, link.Send(job)) // after it ran
	if again := result(); first.Output != "ran\n" || again.Output != first.Output || again.Status != bus.StatusOK {
		t.Errorf("got %+v, and then %+v", first, again)
	}

	// A cancel that overtakes its job keeps it from ever starting.
	must(t, link.Send(bus.Down{Cancel: "two"}))
	must(t, link.Send(bus.Down{Run: &bus.Job{ID: "two", Script: job.Run.Script}}))
	for seen := 0; seen < 2; {
		if got := result(); got.Job == "two" {
			seen++
			if got.Status != bus.StatusCancelled {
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
	old, current := bus.SandboxID(id.New()), bus.SandboxID(id.New())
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
	for want, spoil := range map[string]func(*sandbox.Spec){
		"docker pull berth-absent": func(s *sandbox.Spec) { s.Image = "berth-absent" },
		"--memory":                 func(s *sandbox.Spec) { s.Memory = 512 },
		"--pids":                   func(s *sandbox.Spec) { s.Pids = 3 },
		"--cpus":                   func(s *sandbox.Spec) { s.CPUs = -1 },
		"no-such-runtime":          func(s *sandbox.Spec) { s.Runtime = "no-such-runtime" },
		"--git-write":              func(s *sandbox.Spec) { must(t, os.Symlink(t.TempDir(), filepath.Join(s.Workspace, ".git"))) },
	} {
		spec := newSpec(t)
		spoil(&spec)
		if err := r.Start(t.Context(), bus.SandboxID(id.New()), spec); err == nil || !strings.Contains(err.Error(), want) {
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
