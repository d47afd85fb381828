package hosting

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/berth/berth/coordinator"
	"github.com/berth/berth/coordinator/catalog"
	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/tenancy"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/provider"
)

func (h *session) agentOptions() coordinator.Options {
	opts := h.service.config.Agent
	opts.Log, opts.Attended = h.log, true
	opts.Agents, opts.SubagentModel, opts.Models = nil, nil, nil
	opts.Embedder = h.service.embedder(h.ref.Tenant)
	return opts
}

// newAgent returns an agent that lives in the session, so its Send takes no text.
// One without a model gets no mail, and only finishes what the log leaves open.
func (h *session) newAgent(model provider.Provider, opts coordinator.Options) (*coordinator.Agent, error) {
	return coordinator.NewAgent(h.life, model, keeper{session: h, hasMail: model != nil}, opts)
}

// scriptAgent returns the agent for scripts, which has no model. The caller holds the turn.
func (h *session) scriptAgent() (agent *coordinator.Agent, err error) {
	if h.scripted == nil {
		h.scripted, err = h.newAgent(nil, h.agentOptions())
	}
	return h.scripted, err
}

// taskAgent returns an agent for one task, with the settings and the files of
// this moment. What is wrong with those fails the task, through its model.
func (h *session) taskAgent(ctx context.Context) (*coordinator.Agent, error) {
	s := h.service
	tenant, err := s.config.Tenants.ByID(h.life, h.ref.Tenant)
	if err != nil {
		return nil, err
	}
	r, _ := h.record()
	opts := h.agentOptions()
	model, err := s.model(tenant, r.Model)
	if err != nil {
		return h.newAgent(unusable{r.Model, err}, opts)
	}

	model = metered{model, h, tenant}

	// A definition that names a model which the tenant lacks gets the session's.
	opts.Models = func(name string) (provider.Provider, error) {
		if !s.allows(tenant, name) {
			return model, nil
		}
		other, err := s.model(tenant, name)
		return metered{other, h, tenant}, err
	}
	if name := s.config.SubagentModel; name != "" && tenant.Models == nil && tenant.BaseURL == "" {
		var subagents provider.Provider
		subagents, err = s.config.Provider(tenant, name)
		opts.SubagentModel = metered{subagents, h, tenant}
	}
	if err == nil {
		var found *catalog.Catalog
		if found, err = h.catalog(ctx); err == nil {
			opts.Agents, opts.Tools = found.Agents(), slices.Concat(found.Tools(), opts.Tools)
		}
	}
	if err != nil {
		model = unusable{r.Model, err}
	}
	return h.newAgent(model, opts)
}

// catalog finds the workspace's commands and agents, and the tenant's.
func (h *session) catalog(ctx context.Context) (*catalog.Catalog, error) {
	s := h.service
	config := catalog.Config{Executor: h.sandbox, Plugins: s.config.Plugins}
	for _, kind := range []apitypes.DefinitionKind{apitypes.Commands, apitypes.Agents} {
		definitions, err := s.config.Tenants.Definitions(ctx, h.ref.Tenant, kind)
		if err != nil {
			return nil, err
		}
		for _, d := range definitions {
			config.Files = append(config.Files, catalog.File{Path: path.Join(string(kind), d.Name+".md"), Text: d.Text})
		}
	}
	found, err := catalog.Load(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("read the commands and agents: %w", err)
	}
	return found, nil
}

func (s *Service) allows(tenant tenancy.Tenant, model string) bool {
	return slices.Contains(s.config.Tenants.Allowance(tenant).Models, model)
}

// model returns a model that the tenant may use.
func (s *Service) model(tenant tenancy.Tenant, name string) (provider.Provider, error) {
	if (name != "" || tenant.Models != nil) && !s.allows(tenant, name) {
		return nil, fault.Forbidden.Errorf("the tenant may not use this session's model, %q", name)
	}
	model, err := s.config.Provider(tenant, name)
	if err != nil {
		return nil, fault.Conflict.Errorf("the session can't run a task: %v", err)
	}
	return model, nil
}

// metered is a model that stops answering when a quota is spent, and whose
// errors are fit for the tenant.
type metered struct {
	provider.Provider
	owner  *session
	opened tenancy.Tenant // as it was when the provider was made for it
}

func (m metered) Complete(ctx context.Context, req provider.Request, stream func(provider.Delta)) (provider.Reply, error) {
	s := m.owner.service
	tenant, err := s.config.Tenants.ByID(ctx, m.owner.ref.Tenant)
	if r, _ := m.owner.record(); err == nil {
		err = cmp.Or(s.config.Tenants.CheckTokens(tenant), s.checkGrowth(tenant, &r))
	}
	if err != nil {
		return provider.Reply{}, err
	}
	reply, err := m.Provider.Complete(ctx, req, stream)
	return reply, s.modelFailure(ctx, m.opened, err)
}

// unusable is a model whose every request fails.
type unusable struct {
	model string
	err   error
}

func (u unusable) Info() provider.Info { return provider.Info{Model: u.model} }

func (u unusable) Complete(context.Context, provider.Request, func(provider.Delta)) (provider.Reply, error) {
	return provider.Reply{}, u.err
}
