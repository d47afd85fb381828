package hosting

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/store"
	"github.com/berth/berth/internal/control"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/rpc"
)

// nobody is the owner of a session that was handed over with its container. It
// is never alive, so the first coordinator to notice takes the session.
const nobody = "-"

// settleTimeout bounds how long a read waits for a session's owner.
const settleTimeout = time.Second

// A Ref names a session. Its Tenant is an id, and its Session may be any text.
type Ref struct {
	Tenant  string `json:"tenant"`
	Session string `json:"session"`
}

func (r Ref) key() string { return r.Tenant + "." + r.Session }

func refOf(key string) Ref {
	tenant, session, _ := strings.Cut(key, ".")
	return Ref{tenant, session}
}

func (r Ref) notFound() error { return fault.NotFound.Errorf("there is no session %.64q", r.Session) }

// A record is all that is stored of a session besides its log and its files.
type record struct {
	Model      string   `json:"model"`
	Image      string   `json:"image"`
	AllowHosts []string `json:"allow_hosts"`

	Title      string    `json:"title,omitempty"`
	LastStatus string    `json:"last_status,omitempty"`
	Created    time.Time `json:"created"`
	Updated    time.Time `json:"updated"`

	Parent string `json:"parent,omitempty"` // that it was forked from

	// A session exists for its tenant only between these two. Cloning is from
	// Git, or from its parent.
	Cloning  bool `json:"cloning,omitempty"`
	Deleting bool `json:"deleting,omitempty"`

	// Owner is a coordinator, or nobody. Without one, there is no container.
	Owner string `json:"owner,omitempty"`
	Epoch uint64 `json:"epoch"`

	files

	// LogSize is the log's bytes, less than logSizeStep short.
	LogSize int64 `json:"log_size,omitempty"`

	Mail    mail `json:"mail"`
	Running bool `json:"running,omitempty"` // a task has started
}

// files says where a session's files are: on a node, in a snapshot, or both.
type files struct {
	// Node holds them as Copy. Made says that it has confirmed that.
	Node string `json:"node,omitempty"`
	Copy string `json:"copy,omitempty"`
	Made bool   `json:"made,omitempty"`

	Snapshot   savepoint `json:"snapshot,omitzero"`
	Hibernated bool      `json:"hibernated,omitempty"`

	// Saved says that the copy has had no container since the snapshot.
	Saved bool `json:"saved,omitempty"`

	// Unsaved is the work that only the copy has.
	Unsaved unsaved `json:"unsaved,omitzero"`

	// Loss is one that the log does not have yet.
	Loss *loss `json:"loss,omitempty"`
}

// A savepoint is a snapshot, and its place in the log.
type savepoint struct {
	Name string    `json:"name"`
	Seq  uint64    `json:"seq"`
	Size int64     `json:"size"` // as stored, with what it shares
	Time time.Time `json:"time"`
}

// unsaved work is the scripts after an event, and uploads, which have no events.
type unsaved struct {
	After   uint64   `json:"after,omitempty"`
	Uploads []string `json:"uploads,omitempty"`
	More    int      `json:"more,omitempty"` // uploads
}

// safe reports whether the snapshot has all of the files.
func (f *files) safe() bool { return !f.Made || f.Saved }

// leaveNode forgets the copy, which makes it a stray for good.
func (f *files) leaveNode() { f.Node, f.Copy, f.Made, f.Saved = "", "", false, false }

// busy reports whether a task is queued or running.
func (r *record) busy() bool { return r.Running || len(r.Mail.Waiting) > 0 }

func (r *record) claim(ref Ref) control.Claim {
	return control.Claim{Volume: control.Volume{ID: r.Copy, Tenant: ref.Tenant, Session: ref.Session}, Epoch: r.Epoch}
}

func (r *record) state() apitypes.State {
	switch {
	case r.Running:
		return apitypes.StateRunning
	case r.busy():
		return apitypes.StateQueued
	case r.Hibernated:
		return apitypes.StateHibernated
	}
	return apitypes.StateIdle
}

func (r *record) public(ref Ref) apitypes.Session {
	return apitypes.Session{
		ID: ref.Session, State: r.state(), Node: r.Node, Title: r.Title, LastStatus: r.LastStatus, Parent: r.Parent,
		Model: r.Model, Image: r.Image, AllowHosts: append([]string{}, r.AllowHosts...),
		Created: r.Created, Updated: r.Updated,
	}
}

// read returns a session's record as the store's leader has it.
func (s *Service) read(ctx context.Context, ref Ref) (record, error) {
	if !id.Valid(ref.Session) {
		return record{}, ref.notFound()
	}
	entry, err := s.records.Get(ctx, ref.key())
	if errors.Is(err, fault.NotFound) || entry.Value.Deleting {
		return record{}, ref.notFound()
	}
	return entry.Value, err
}

// readSettled is read, but waits out the moment by which the record follows a
// task's last event.
func (s *Service) readSettled(ctx context.Context, ref Ref) (record, error) {
	r, err := s.read(ctx, ref)
	if err != nil || !r.Running || !s.alive(r.Owner) {
		return r, err
	}
	brief, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	_, _ = awaitRecord.do(brief, s, ref, rpc.None{}) // or else it is as new as can be
	return s.read(ctx, ref)
}

// peek returns a session's record, which may be a moment old.
func (s *Service) peek(ctx context.Context, ref Ref) (record, error) {
	if entry, ok := s.records.Cached(ref.key()); ok && !entry.Value.Deleting {
		return entry.Value, nil
	}
	return s.read(ctx, ref)
}

// update changes a session's record. change may run more than once.
func (s *Service) update(ctx context.Context, ref Ref, change func(*record) error) (record, error) {
	if !id.Valid(ref.Session) {
		return record{}, ref.notFound()
	}
	entry, err := s.records.Update(ctx, ref.key(), func(r *record) error {
		if r.Deleting {
			return ref.notFound()
		}
		return change(r)
	})
	if errors.Is(err, fault.NotFound) {
		err = ref.notFound()
	}
	return entry.Value, err
}

// recordsOf returns a tenant's records, which may be a moment old.
func (s *Service) recordsOf(tenant string) []store.Entry[record] { return s.records.List(tenant + ".") }
