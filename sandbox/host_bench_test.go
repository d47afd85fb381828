package sandbox_test

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/snapshot"
	"github.com/berth/berth/sandbox"
)

// BenchmarkSnapshot uses the first megabytes of Go's own sources.
func BenchmarkSnapshot(b *testing.B) {
	s := newService(b, sandbox.HostOptions{Pool: 1})
	s.open()
	s.openSnapshots()
	js, err := jetstream.New(s.conn)
	must(b, err)
	stored := func() float64 {
		stream, err := js.Stream(b.Context(), "OBJ_"+snapshot.Bucket)
		must(b, err)
		return float64(stream.CachedInfo().State.Bytes) / 1000
	}
	for _, megabytes := range []int{10, 100} {
		b.Run(fmt.Sprint(megabytes, "MB"), func(b *testing.B) {
			totals := map[string]float64{}
			measure := func(step string, do func() error) {
				s.await("the pool is full", func(n control.NodeStatus) bool { return n.Warm == 1 })
				before, start := stored(), time.Now()
				must(b, do())
				totals[step+"-ms"] += time.Since(start).Seconds() * 1000
				totals[step+"-kB"] += stored() - before
			}
			for b.Loop() {
				o := s.session(id.New(), control.Spec{})
				a := o.attach()
				a.expect("touch here", "")
				fill := exec.Command("bash", "-c", `cd "$(go env GOROOT)/src" && find . -type f -printf '%s %p\n' | LC_ALL=C sort -k2 |
awk '(sum += $1) <= '$1'e6 { print $2 }' | tar -cf - -T - | tar -xf - -C "$2" && chown -R --reference="$2" "$2" && chmod -R u+w "$2" && rm "$2/here"`,
					"fill", fmt.Sprint(megabytes), strings.TrimSuffix(s.find("workspace/here")[0], "/here"))
				fill.Stderr = b.Output()
				must(b, fill.Run())
				measure("first", func() error { return o.snapshot(1) })
				measure("unchanged", func() error { return o.snapshot(2) })
				a.expect("echo // one line >> bufio/bufio.go", "")
				measure("changed", func() error { return o.snapshot(3) })
				must(b, o.call(control.Purge))
				o = o.moved()
				measure("restore", func() error { _, err := o.restore(3); return err })
				measure("restored", func() error { return o.snapshot(4) })
				must(b, o.call(control.Purge))
			}
			delete(totals, "restore-kB")
			for unit, total := range totals {
				b.ReportMetric(total/float64(b.N), unit)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
