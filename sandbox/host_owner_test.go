package sandbox_test

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/rpc"
)

// An owner is a coordinator's hold on a session.
type owner struct {
	*service
	control.Claim
	spec control.Spec
}

func (s *service) session(tenant string, spec control.Spec) owner {
	return owner{s, control.Claim{Volume: control.Volume{ID: id.New(), Tenant: tenant, Session: id.New()}, Epoch: 1}, spec}
}

func (o owner) successor() owner {
	o.Epoch++
	return o
}

func (o owner) call(method rpc.Method[control.Claim, rpc.None]) error {
	_, err := method.Call(o.tb.Context(), o.conn, control.NodeAddress(o.node()), o.Claim)
	return err
}

// An attachment is the coordinator's end of a sandbox.
type attachment struct {
	owner
	id       protocol.SandboxID
	link     *protocol.Link[protocol.Down]
	ups      chan protocol.Up
	gone     chan string
	settings protocol.Settings
}

func (o owner) attach() *attachment {
	o.tb.Helper()
	a, err := o.tryAttach(true)
	must(o.tb, err)
	return a
}

// tryAttach returns once the runner is ready.
func (o owner) tryAttach(create bool) (*attachment, error) {
	o.tb.Helper()
	return o.tryAttachWith(control.AttachRequest{Create: create})
}

func (o owner) tryAttachWith(req control.AttachRequest) (*attachment, error) {
	o.tb.Helper()
	a := &attachment{owner: o, id: protocol.SandboxID(id.New()), ups: make(chan protocol.Up, 1000), gone: make(chan string, 10)}
	var err error
	a.link, err = protocol.LinkToRunner(o.conn, a.id, func(up protocol.Up) {
		if up.Output == nil {
			a.ups <- up
		}
	})
	must(o.tb, err)
	_, err = o.conn.Subscribe(a.id.Gone(), func(m *nats.Msg) { a.gone <- string(m.Data) })
	must(o.tb, err)
	req.SandboxRequest, req.Spec = a.request(), o.spec
	attached, err := control.Attach.Call(o.tb.Context(), o.conn, control.NodeAddress(o.node()), req)
	if err != nil {
		return nil, err
	}
	a.settings = protocol.Settings{Shell: []string{"bash"}, Env: attached.Env, Owner: string(a.id)}
	must(o.tb, a.link.Send(protocol.Down{Configure: &a.settings}))
	if ready := a.next(func(up protocol.Up) bool { return up.Ready != nil }).Ready; ready.Error != "" {
		return nil, errors.New(ready.Error)
	}
	return a, nil
}

func (a *attachment) rejoin() error {
	_, err := control.Attach.Call(a.tb.Context(), a.conn, control.NodeAddress(a.node()),
		control.AttachRequest{SandboxRequest: a.request(), Spec: a.spec, Rejoin: true})
	return err
}

func (a *attachment) request() control.SandboxRequest {
	return control.SandboxRequest{Claim: a.Claim, Sandbox: a.id}
}

func (a *attachment) poll() (control.Polled, error) {
	return control.Poll.Call(a.tb.Context(), a.conn, control.NodeAddress(a.node()), a.request())
}

func (a *attachment) next(wanted func(protocol.Up) bool) protocol.Up {
	a.tb.Helper()
	for {
		switch up := receive(a.tb, a.ups); {
		case wanted(up):
			return up
		case up.Hello:
			must(a.tb, a.link.Send(protocol.Down{Configure: &a.settings}))
		}
	}
}

// start sends a job that runs command.
func (a *attachment) start(command string) protocol.Job {
	a.tb.Helper()
	quoted, err := json.Marshal(command)
	must(a.tb, err)
	job := protocol.Job{ID: id.New(), Script: "return await bash(" + string(quoted) + ")"}
	must(a.tb, a.link.Send(protocol.Down{Run: &job}))
	return job
}

func (a *attachment) result(job protocol.Job) protocol.Up {
	a.tb.Helper()
	return a.next(func(up protocol.Up) bool { return up.Result != nil && up.Result.Job == job.ID })
}

// expect runs command, which must succeed and print want.
func (a *attachment) expect(command, want string) protocol.Up {
	a.tb.Helper()
	up := a.result(a.start(command))
	if got := up.Result; got.Status != execution.StatusOK || !strings.Contains(got.Output, want) {
		a.tb.Fatalf("%s: got %s %q, want %q", command, got.Status, got.Output, want)
	}
	return up
}

// ends waits for the attachment's end, which a poll must repeat.
func (a *attachment) ends(want string) {
	a.tb.Helper()
	reason := receive(a.tb, a.gone)
	polled, err := a.poll()
	if !strings.Contains(reason, want) || err != nil || polled.Gone != reason {
		a.tb.Fatalf("it ended as %q, and a poll says %q, %v; want %q", reason, polled.Gone, err, want)
	}
}
