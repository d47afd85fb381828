package volume

import (
	"slices"
	"strings"

	"github.com/berth/berth/coordinator/internal/event"
	"github.com/berth/berth/coordinator/internal/owner"
	"github.com/berth/berth/coordinator/internal/prompt"
	"github.com/berth/berth/coordinator/internal/session"
	"github.com/berth/berth/internal/execution"
	"github.com/berth/berth/internal/plain"
)

const (
	maxLostJobs    = 1000 // that a WorkspaceLost event lists
	maxLostScripts = 30   // that the model sees an excerpt of
	maxExcerpt     = 160

	nodeWasLost = "its node was lost"
	notRunLost  = "[Not run: the sandbox's machine was lost, and the files are not as this script expects.]\n"
)

// AbandonIfLost abandons the volume if its node is lost.
func (v *Volume) AbandonIfLost() error {
	r := v.lease.Peek()
	if !v.config.Members.NodeLost(r.Node) {
		return nil
	}
	return v.abandon(r.Volume)
}

// abandon gives a volume up for good, unless that has been done. The session goes
// on from its snapshot. If the node comes back, its audit purges the volume.
func (v *Volume) abandon(volumeID string) error {
	if volumeID == "" {
		return nil
	}
	v.abandonMu.Lock()
	defer v.abandonMu.Unlock()
	if v.lease.Releasing() {
		return owner.ErrMoved
	}
	var loss *session.Loss
	progress := v.session.Progress()
	err := v.lease.Update(func(r *session.Record) {
		loss = nil
		if r.Volume == volumeID {
			loss = r.AbandonVolume(progress)
		}
	})
	if err != nil {
		// The write may still take effect. The next owner's compare-and-set decides whether it has.
		v.lease.ReleaseAsync()
		return err
	}
	v.sandbox.markLost(volumeID)
	if loss != nil {
		v.config.Losses.Inc()
		v.config.Log.Warn("a session's node is lost", "session", v.ref.Session, "node", loss.Node)
	}
	return nil
}

// UnreportedLoss returns the loss that the log does not have yet, or nil. If a
// loss is being stored, it waits for that.
func (v *Volume) UnreportedLoss() *session.Loss {
	v.abandonMu.Lock()
	defer v.abandonMu.Unlock()
	return v.lease.Peek().UnreportedLoss(v.session.Progress())
}

// DescribeLoss reads from the log what work a loss took, and returns the event that reports it.
func (v *Volume) DescribeLoss(loss *session.Loss) (*event.WorkspaceLost, error) {
	scripts, err := v.lostScripts(loss)
	if err != nil {
		return nil, err
	}
	lost := &event.WorkspaceLost{
		Node: loss.Node, Snapshot: loss.Snapshot.Seq, Jobs: []string{},
		Uploads: append([]string{}, loss.Uploads...), More: loss.More,
	}
	forModel := prompt.Loss{
		Snapshot: loss.Snapshot.Name != "", Time: loss.Snapshot.Time, Uploads: loss.Uploads, More: loss.More,
	}
	for i, script := range scripts[:min(len(scripts), maxLostJobs)] {
		lost.Jobs = append(lost.Jobs, script.job)
		if i < maxLostScripts {
			forModel.Scripts = append(forModel.Scripts, script.excerpt)
		}
	}
	lost.More += len(scripts) - len(lost.Jobs)
	forModel.More += len(scripts) - len(forModel.Scripts)
	lost.Text = prompt.Lost(forModel)
	return lost, nil
}

type lostScript struct{ job, excerpt string }

// lostScripts returns the scripts whose effects were lost. It leaves out those that
// were never run because of the loss.
func (v *Volume) lostScripts(loss *session.Loss) (scripts []lostScript, err error) {
	reader := v.config.Events.Read(v.ref.Session, loss.After)
	for reader.After() < v.session.Progress().Seq {
		entry, _, err := reader.Next(v.lease.Context())
		if err != nil {
			return nil, err
		}
		e, err := event.Unmarshal(entry.JSON)
		if err != nil {
			return nil, err
		}
		switch e := e.(type) {
		case *event.ScriptStart:
			if entry.Seq <= loss.Seq {
				scripts = append(scripts, lostScript{e.Job, excerpt(e.Script)})
			}
		case *event.ScriptResult:
			if e.Status == execution.StatusInterrupted && e.Output == notRunLost {
				scripts = slices.DeleteFunc(scripts, func(s lostScript) bool { return s.job == e.Job })
			}
		}
	}
	return scripts, nil
}

func excerpt(script string) string {
	line := plain.Line(strings.Join(strings.Fields(plain.Head(script, 4*maxExcerpt)), " "))
	if len(line) > maxExcerpt {
		return plain.Head(line, maxExcerpt) + "…"
	}
	return line
}
