package api

import (
	"context"
	"net/http"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/internal/apitypes"
)

// SessionPath documents the parameter that authorize reads. huma sees it only if
// it is exported.
type SessionPath struct {
	ID string `path:"id" doc:"The session's id."`
}

type (
	message struct {
		Text string `json:"text" doc:"What to tell the agent, or /COMMAND and its arguments."`
	}
	verdict struct {
		Allow bool `json:"allow"`
	}

	listSessionsInput struct {
		After string `query:"after" doc:"The last page's next."`
		Limit int    `query:"limit" default:"100" minimum:"1" maximum:"1000"`
	}
	messageInput struct {
		SessionPath
		Body message
	}
	approveInput struct {
		SessionPath
		Approval string `path:"approval" doc:"The id in the approval.requested event."`
		Body     verdict
	}
	executeInput struct {
		SessionPath
		Body apitypes.Script
	}
)

const sessionRoot = "/v1/sessions/{id}"

func (a *API) addSessionRoutes() {
	add(a, route{
		pattern: "POST /v1/sessions", name: "create-session", summary: "Create a session",
		access: tenantKey, status: http.StatusCreated, retry: replayOrRerun,
	}, a.createSession)
	add(a, route{
		pattern: "GET /v1/sessions", name: "list-sessions", summary: "List sessions, newest first",
		access: tenantKey,
	}, a.listSessions)
	add(a, route{
		pattern: "GET " + sessionRoot, name: "get-session", summary: "Get a session",
		access: tenantKey,
	}, a.getSession)
	add(a, route{
		pattern: "DELETE " + sessionRoot, name: "delete-session", summary: "Delete a session, its events and its files",
		access: tenantKey,
	}, a.deleteSession)
	add(a, route{
		pattern: "POST " + sessionRoot + "/messages", name: "send-message", summary: "Start a task, or steer the running one",
		access: tenantKey, status: http.StatusAccepted, retry: replayOrRerun,
	}, a.message)
	add(a, route{
		pattern: "POST " + sessionRoot + "/cancel", name: "cancel", summary: "Cancel what the session is doing",
		access: tenantKey, status: http.StatusAccepted,
	}, a.cancel)
	add(a, route{
		pattern: "POST " + sessionRoot + "/approvals/{approval}", name: "approve", summary: "Allow or refuse a helper's call",
		access: tenantKey,
	}, a.approve)
	add(a, route{
		pattern: "POST " + sessionRoot + "/execute", name: "execute", summary: "Run a script, with no model",
		access: tenantKey, retry: alwaysRerun, maxBody: a.maxScriptJSON(),
	}, a.execute)
	add(a, route{
		pattern: "POST " + sessionRoot + "/hibernate", name: "hibernate", summary: "Store an idle session's files, and free its container",
		access: tenantKey, retry: replayOrRerun,
	}, a.hibernate)
	add(a, route{
		pattern: "POST " + sessionRoot + "/fork", name: "fork", summary: "Make a new session from an idle one's history and files",
		access: tenantKey, status: http.StatusCreated, retry: replayOrRerun,
	}, a.fork)
}

func (a *API) createSession(
	ctx context.Context, x *exchange, in *struct{ Body apitypes.NewSession },
) (*response[apitypes.Session], error) {
	session, err := a.cfg.Service.Create(ctx, x.tenant.ID, in.Body, x.id)
	if err == nil {
		x.subject.Session = session.ID
	}
	return respond(session, err)
}

func (a *API) listSessions(
	_ context.Context, x *exchange, in *listSessionsInput,
) (*response[apitypes.SessionPage], error) {
	page, err := a.cfg.Service.List(x.tenant.ID, in.After, in.Limit)
	page.Sessions = orEmpty(page.Sessions)
	return respond(page, err)
}

func (a *API) getSession(ctx context.Context, x *exchange, _ *SessionPath) (*response[apitypes.Session], error) {
	return respond(a.cfg.Service.Get(ctx, x.subject))
}

func (a *API) deleteSession(ctx context.Context, x *exchange, _ *SessionPath) (*none, error) {
	return nil, a.cfg.Service.Delete(ctx, x.subject)
}

func (a *API) message(ctx context.Context, x *exchange, in *messageInput) (*none, error) {
	return nil, a.cfg.Service.Message(ctx, x.subject, in.Body.Text, x.id)
}

func (a *API) cancel(ctx context.Context, x *exchange, _ *SessionPath) (*none, error) {
	return nil, a.cfg.Service.Cancel(ctx, x.subject)
}

func (a *API) approve(ctx context.Context, x *exchange, in *approveInput) (*none, error) {
	return nil, a.cfg.Service.Approve(ctx, x.subject, in.Approval, in.Body.Allow)
}

func (a *API) execute(
	ctx context.Context, x *exchange, in *executeInput,
) (*response[*coordinator.ScriptResult], error) {
	return respond(a.cfg.Service.Execute(ctx, x.subject, in.Body, x.id))
}

func (a *API) hibernate(ctx context.Context, x *exchange, _ *SessionPath) (*response[apitypes.Session], error) {
	return respond(a.cfg.Service.Hibernate(ctx, x.subject))
}

func (a *API) fork(ctx context.Context, x *exchange, _ *SessionPath) (*response[apitypes.Session], error) {
	session, err := a.cfg.Service.Fork(ctx, x.subject, x.id)
	if err == nil {
		x.subject.Session = session.ID
	}
	return respond(session, err)
}
