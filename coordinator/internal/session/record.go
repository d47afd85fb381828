// Package session defines what a hosted service stores about a session besides
// its log and its files: the record, the inbox in it, and the table of records.
//
// The record and the log hold all of a session's state, so any coordinator can
// answer for it. This package takes no locks: every change to a record is a
// compare-and-set. Package owner decides which coordinator runs a session.
package session

import (
	"slices"
	"strings"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/event"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/plain"
)

// Nobody is the owner of a session that was handed over with its container still
// running. It is never alive, so the first coordinator to notice takes the session.
const Nobody = "-"

// A record lists this many unsaved uploads, and this many bytes of each path.
const (
	maxUploads    = 100
	maxUploadPath = 200
)

// A Ref names a session. Tenant is a valid id, but Session may be any text.
type Ref struct {
	Tenant  string `json:"tenant"`
	Session string `json:"session"`
}

// Key returns the session's key in the table.
func (r Ref) Key() string { return r.Tenant + "." + r.Session }

func refOf(key string) Ref {
	tenant, session, _ := strings.Cut(key, ".")
	return Ref{tenant, session}
}

// NotFound returns the error for a session that doesn't exist or is hidden.
func (r Ref) NotFound() error { return fault.NotFound.Errorf("there is no session %.64q", r.Session) }

// A Record is all that is stored of a session besides its log and its files.
type Record struct {
	Model      string   `json:"model"`
	Image      string   `json:"image"`
	AllowHosts []string `json:"allow_hosts"`

	Title      string    `json:"title,omitempty"`
	LastStatus string    `json:"last_status,omitempty"`
	Created    time.Time `json:"created"`
	Updated    time.Time `json:"updated"`

	// Parent is the session that this one was forked from.
	Parent string `json:"parent,omitempty"`

	// A session is hidden from its tenant while it is being cloned, from Git or
	// from its parent, and once it is being deleted.
	Cloning  bool `json:"cloning,omitempty"`
	Deleting bool `json:"deleting,omitempty"`

	// Owner is a coordinator's id, or Nobody. If it is empty, there is no container.
	// Epoch rises with each new owner, and fences the earlier ones.
	Owner string `json:"owner,omitempty"`
	Epoch uint64 `json:"epoch"`

	Files

	// LogSize is the size of the log in bytes. The owner updates it in steps.
	LogSize int64 `json:"log_size,omitempty"`

	Inbox   Inbox `json:"mail"`
	Running bool  `json:"running,omitempty"` // a task has started and not finished
}

// Busy reports whether a task is queued or running.
func (r *Record) Busy() bool { return r.Running || len(r.Inbox.Waiting) > 0 }

// NodeClaim returns what a request to the session's node carries: the volume and the epoch.
func (r *Record) NodeClaim(ref Ref) control.Claim {
	return control.Claim{Volume: control.Volume{ID: r.Volume, Tenant: ref.Tenant, Session: ref.Session}, Epoch: r.Epoch}
}

// State returns what the session is doing.
func (r *Record) State() apitypes.State {
	switch {
	case r.Running:
		return apitypes.StateRunning
	case r.Busy():
		return apitypes.StateQueued
	case r.Hibernated:
		return apitypes.StateHibernated
	}
	return apitypes.StateIdle
}

// Public returns the session as the API shows it.
func (r *Record) Public(ref Ref) apitypes.Session {
	return apitypes.Session{
		ID: ref.Session, State: r.State(), Node: r.Node, Title: r.Title, LastStatus: r.LastStatus, Parent: r.Parent,
		Model: r.Model, Image: r.Image, AllowHosts: append([]string{}, r.AllowHosts...),
		Created: r.Created, Updated: r.Updated,
	}
}

// Files says where a session's files are: in a volume on a node, in a snapshot, or both.
type Files struct {
	// Node and Volume are stored before the node is asked to create the volume.
	// Confirmed is set once it has done so.
	Node      string `json:"node,omitempty"`
	Volume    string `json:"copy,omitempty"`
	Confirmed bool   `json:"made,omitempty"`

	Snapshot   Snapshot `json:"snapshot,omitzero"`
	Hibernated bool     `json:"hibernated,omitempty"`

	// Saved is set if the volume has had no container since the snapshot.
	Saved bool `json:"saved,omitempty"`

	// Unsaved is the work that is in the volume and not in the snapshot.
	Unsaved Unsaved `json:"unsaved,omitzero"`

	// Loss is the latest loss of a volume. [Files.UnreportedLoss] says whether the log has it.
	Loss *Loss `json:"loss,omitempty"`
}

// A Snapshot names a stored snapshot, and the last event before it.
type Snapshot struct {
	Name string    `json:"name"`
	Seq  uint64    `json:"seq"`
	Size int64     `json:"size"` // in stored bytes, including chunks that other snapshots share
	Time time.Time `json:"time"`
}

// Unsaved describes work since a snapshot: the scripts that follow the event
// After, and the uploads, which are listed here because they have no events.
type Unsaved struct {
	After   uint64   `json:"after,omitempty"`
	Uploads []string `json:"uploads,omitempty"`
	More    int      `json:"more,omitempty"` // the number of uploads that are not listed
}

// AddUpload records that a path was written.
func (u *Unsaved) AddUpload(path string) {
	path = plain.Line(plain.Head(path, maxUploadPath))
	switch {
	case slices.Contains(u.Uploads, path):
	case len(u.Uploads) < maxUploads:
		u.Uploads = append(u.Uploads, path)
	default:
		u.More++
	}
}

// A Loss is the unsaved work of a volume that was abandoned.
type Loss struct {
	Unsaved
	Node string `json:"node"`
	Seq  uint64 `json:"seq"` // the log's last event at the time

	// Snapshot is the one that the session went back to. The session may have a
	// newer one by the time the loss is reported.
	Snapshot Snapshot `json:"snapshot,omitzero"`
}

// AllSaved reports whether the snapshot has all of the session's files.
func (f *Files) AllSaved() bool { return !f.Confirmed || f.Saved }

// ForgetVolume removes the volume from the record. Its id is never used again,
// so the node's next audit finds it to be a stray.
func (f *Files) ForgetVolume() { f.Node, f.Volume, f.Confirmed, f.Saved = "", "", false, false }

// AbandonVolume forgets the volume, and records and returns the loss if it had
// unsaved work. An earlier loss that the log doesn't have yet is merged into it.
func (f *Files) AbandonVolume(log Progress) *Loss {
	var loss *Loss
	if !f.AllSaved() {
		loss = &Loss{Unsaved: f.Unsaved, Node: f.Node, Seq: log.Seq, Snapshot: f.Snapshot}
		if earlier := f.UnreportedLoss(log); earlier != nil {
			loss.Unsaved = Unsaved{earlier.After, append(earlier.Uploads, loss.Uploads...), earlier.More + loss.More}
			loss.Snapshot = earlier.Snapshot
		}
		f.Loss, f.Unsaved = loss, Unsaved{After: log.Seq}
	}
	f.ForgetVolume()
	return loss
}

// UnreportedLoss returns the loss that the log does not have yet, or nil.
func (f *Files) UnreportedLoss(log Progress) *Loss {
	if f.Loss == nil || log.LastLoss > f.Loss.Seq {
		return nil
	}
	return f.Loss
}

// Progress summarizes a session's log. The record may lag behind it.
type Progress struct {
	Seq          uint64 // of the last event
	UserMessages int
	OpenScripts  int // started, and without a result
	TaskOpen     bool
	LastStatus   event.TaskStatus
	LastScript   uint64 // the seq of the last script's result
	LastLoss     uint64 // the seq of the last WorkspaceLost
}

// Apply adds an event to the summary. It returns false for one that it has seen.
func (p *Progress) Apply(e event.Event) bool {
	if e.Head().Seq <= p.Seq {
		return false
	}
	p.Seq = e.Head().Seq
	switch e := e.(type) {
	case *event.TaskStart:
		p.TaskOpen = true
	case *event.TaskFinished:
		p.TaskOpen, p.LastStatus = false, e.Status
	case *event.UserMessage:
		p.UserMessages++
	case *event.ScriptStart:
		p.OpenScripts++
	case *event.WorkspaceLost:
		p.LastLoss = e.Seq
	case *event.ScriptResult:
		p.LastScript = e.Seq
		p.OpenScripts--
	}
	return true
}
