package sandbox_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/snapshot"
	"github.com/berth/berth/sandbox"
)

// openSnapshots makes the store, as a coordinator does.
func (s *service) openSnapshots() *snapshot.Store {
	s.tb.Helper()
	js, err := jetstream.New(s.conn)
	must(s.tb, err)
	store, err := snapshot.Open(s.tb.Context(), js, 1)
	must(s.tb, err)
	return store
}

func snapshotName(n int) string { return fmt.Sprintf("0001-%06d", n) }

// snapshot takes the session's nth, from 1.
func (o owner) snapshot(n int) error {
	req := control.SnapshotRequest{Claim: o.Claim, Name: snapshotName(n)}
	if n > 1 {
		req.Parent = snapshotName(n - 1)
	}
	_, err := control.Snapshot.Call(o.tb.Context(), o.conn, control.NodeAddress(o.node()), req)
	return err
}

// moved is the owner of a new copy of the same session.
func (o owner) moved() owner {
	o.Volume.ID = id.New()
	return o
}

func (o owner) restore(n int) (*attachment, error) {
	o.tb.Helper()
	return o.tryAttachWith(control.AttachRequest{Create: true, Restore: snapshotName(n)})
}

const (
	furnish = `set -e
git init -q; echo ignored > .gitignore; echo kept > ignored; mkdir empty .berth-incoming
printf odd > $'a\nb\xff -'; ln -s /nowhere dangling; echo one > first; ln first second; mkfifo fifo
truncate -s 1T sparse; echo middle | dd of=sparse bs=1 seek=5G conv=notrunc status=none
mkdir -p locked/in; echo secret > locked/in/file; ln locked/in/file third; chmod 0 locked/in/file locked/in locked
head -c 3M /dev/urandom > big; chmod 4711 big; touch -d 1960-01-01 big
echo art > /artifacts/one; mkdir /state/copy; echo tree > /state/copy/base; touch /state/other ~/home
python3 -c 'import os
for _ in range(1500): os.mkdir("deep"); os.chdir("deep"); os.chmod("..", 0o755 if _ < 5 else 0)
open("bottom", "w").write("reached")'`

	// inventory lists all that it can reach without changing it.
	inventory = `find . /artifacts /state/copy -mindepth 1 ! -name fifo ! -name .berth-incoming -printf '%p %y %m %n %T@ %l\n' 2>/dev/null |
LC_ALL=C sort | cat - big ignored a?b* /artifacts/one /state/copy/base | sha256sum`
)

func TestASnapshotBringsASessionsFilesBack(t *testing.T) {
	t.Parallel()
	s := newService(t, sandbox.HostOptions{Pool: -1})
	host := s.open()
	s.openSnapshots() // after the node has started
	first := s.session("acme", control.Spec{Container: control.Container{Memory: 64 * size.MiB}})
	refusal(t, fault.Conflict, "no container")(nil, first.snapshot(1))
	refusal(t, fault.NotFound, snapshotName(1))(first.restore(1))

	a := first.attach()
	a.expect(furnish, "")
	want := a.expect(inventory, "-").Result.Output
	must(t, first.snapshot(1))
	must(t, first.snapshot(1))
	a.expect(inventory, want)
	a.expect(`while grep -qa 'snapsho[t].pack' /proc/[0-9]*/cmdline; do sleep .01; done`, "")

	// No coordinator need be in touch with the runner.
	must(t, host.Close())
	s.open()
	must(t, first.successor().snapshot(2))
	refusal(t, fault.Fenced, "another owner")(nil, first.snapshot(3))
	must(t, first.successor().call(control.Stop))
	refusal(t, fault.Conflict, "no container")(nil, first.successor().snapshot(3))

	// It is over the limit that it has now, and may only shrink.
	second := first.moved()
	second.spec.Disk = size.MiB
	b, err := second.restore(2)
	must(t, err)
	b.expect(inventory, want)
	b.expect(`ls fifo .berth-incoming /state/other ~/home 2>&1 | grep -c 'No such'`, "4")
	b.expect(`test $(stat -c %b sparse) -lt 64 && test first -ef second && dd if=sparse bs=1 skip=5G count=6 && stat -c %s sparse`, "1099511627776")
	must(t, second.snapshot(3))
	b.expect(`chmod 700 locked locked/in third; test third -ef locked/in/file && cat third`, "secret")
	b.expect(`python3 -c 'import os
for _ in range(1500): os.chmod("deep", 0o700); os.chdir("deep")
print(open("bottom").read())'`, "reached")

	// A repeated request leaves the copy as it is.
	b.expect("rm big", "")
	b, err = second.restore(2)
	must(t, err)
	b.expect("test ! -e big", "")
	b.start("head -c 8M /dev/zero > more")
	b.ends("--disk")
}
