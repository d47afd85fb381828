package hosting

import (
	"context"
	_ "embed"
	"errors"
	"net/url"
	"strings"
	"unicode"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/probe"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
	"github.com/berth/berth/internal/protocol"
	"github.com/berth/berth/internal/rpc"
	"github.com/berth/berth/internal/size"
)

//go:embed scripts/clone.js
var cloneScript string

func checkGit(git *apitypes.Git) error {
	if git == nil {
		return nil
	}
	switch u, err := url.Parse(git.URL); {
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return fault.Invalid.Errorf("git.url must be an http or https URL")
	case u.User != nil:
		return fault.Invalid.Errorf("git.url must hold no credentials, since the sandbox could read them: give the tenant a secret for that host")
	case strings.HasPrefix(git.Ref, "-") || strings.Contains(git.Ref, ":") || strings.ContainsFunc(git.Ref, unicode.IsControl):
		return fault.Invalid.Errorf("git.ref must name a branch, a tag or a commit")
	}
	return nil
}

// clone fills a new session, and returns its record. If that fails for good, or
// nobody can come back for it, the session is deleted.
func (s *Service) clone(ctx context.Context, ref Ref, git apitypes.Git, request string) (record, error) {
	_, err := cloneRepository.do(ctx, s, ref, git)
	if err == nil {
		return s.read(ctx, ref)
	}
	if request == "" || ctx.Err() == nil && !errors.Is(err, fault.Unavailable) {
		s.warn("a session that could not be cloned was not deleted", ref, s.Delete(context.WithoutCancel(ctx), ref))
	}
	return record{}, err
}

var cloneRepository = operation[apitypes.Git, rpc.None]{"clone", (*session).clone}

func (h *session) clone(ctx context.Context, git apitypes.Git) (none rpc.None, err error) {
	if err := h.takeTurn(ctx); err != nil {
		return none, err
	}
	defer func() { <-h.turn }()
	if r, _ := h.record(); !r.Cloning {
		return none, nil
	}
	if err := h.sandbox.start(ctx); err != nil {
		return none, err
	}
	copyID := h.sandbox.copyID()

	job := coordinator.Job{Script: cloneScript, Text: map[string]string{"url": git.URL, "ref": git.Ref}}
	problem, err := probe.Run[string](ctx, h.sandbox, job, 64*size.KiB)
	if problem != "" {
		err = probe.Failure(problem)
	}
	if _, ran := errors.AsType[probe.ScriptError](err); ran {
		return none, fault.Invalid.Errorf("the repository can't be cloned: %v", err)
	} else if err != nil {
		return none, err
	}

	mark := protocol.Transfer{ID: id.New(), Op: protocol.MarkBase, End: true}
	for done := false; !done; mark = (protocol.Transfer{ID: mark.ID, Step: mark.Step + 1, End: true}) {
		answer, err := h.step(ctx, transferStep{Transfer: mark})
		if err != nil {
			return none, err
		} else if done = answer.Done; answer.Failure != "" {
			return none, fault.Kind(answer.Failure).Errorf("%s", answer.Error)
		}
	}
	if err := h.noteUpload(copyID, "."); errors.Is(err, errLost) {
		return none, fault.Unavailable.Errorf("the session's node was lost during the clone")
	} else if err != nil {
		return none, err
	}
	h.saveBeforeTask(ctx)
	return none, h.update(func(r *record) { r.Cloning = false })
}
