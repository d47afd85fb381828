package node

import (
	"testing"

	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/version"
)

func TestAuditAsksNoCoordinatorOfAnotherProtocol(t *testing.T) {
	t.Parallel()
	for protocol, want := range map[string]string{version.Protocol: "peer", "999": "", "": ""} {
		r := newRoster()
		r.observe(control.Member{ID: "peer", Protocol: protocol})
		if got := r.pick(); got != want {
			t.Errorf("with protocol %q, it picks %q, want %q", protocol, got, want)
		}
	}
}
