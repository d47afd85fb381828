package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/testbed"
)

// An impostor is a container whose PID 1 says what the test wants on its socket.
type impostor struct {
	t   *testing.T
	id  protocol.SandboxID
	dir string
}

func (r rig) impostor(t *testing.T) impostor {
	t.Helper()
	spec, sandboxID := newSpec(t), protocol.SandboxID(id.New())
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
	r := newRig(t, testbed.Build(t, "impostor", "sandbox/node/testdata/impostor", "-tags", "netgo"))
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
	first, err := everything.NextMsg(timeout)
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
	r := newRig(t, testbed.Build(t, "impostor", "sandbox/node/testdata/impostor", "-tags", "netgo"))
	for name, trick := range map[string]func(protocol.SandboxID) string{
		"another identity": func(protocol.SandboxID) string { return `CONNECT {"auth_token":"guess"}` },
		"headers":          func(id protocol.SandboxID) string { return "HPUB " + id.Up() + " 18 18\r\nNATS/1.0\r\nA: b\r\n\r\n" },
		"a huge message":   func(id protocol.SandboxID) string { return "PUB " + id.Up() + " 999999999" },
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
