package hosting

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/coordinator/internal/embedding"
	"github.com/berth/berth/coordinator/internal/tenancy"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/provider"
)

// lookupTimeout bounds the rare read of a tenant that is not in memory.
const lookupTimeout = 5 * time.Second

// Embeddings say where search gets its vectors.
type Embeddings struct {
	// Open returns an embedder, on the tenant's own account if it has one. It is
	// nil for a service that doesn't embed.
	Open func(Account) (provider.Embedder, error)

	CacheSize int64
}

// An Account is a tenant's own way to a model. It may be empty.
type Account struct{ Provider, BaseURL, Key string }

// openEmbeddings also lets a service that no longer embeds purge what it once cached.
func (s *Service) openEmbeddings(ctx context.Context) (err error) {
	s.OnPurge(func(ctx context.Context, ref Ref) error {
		if ref.Session != "" {
			return nil // the cache is the tenant's
		}
		return embedding.Purge(ctx, s.config.Store.JetStream(), ref.Tenant)
	})
	if config := s.config.Embeddings; config.Open != nil {
		s.vectors, err = embedding.OpenStream(ctx, s.config.Store, config.CacheSize, s.config.Log)
	}
	return err
}

// embedder returns one for an agent of the tenant, or nil.
func (s *Service) embedder(tenant string) provider.Embedder {
	if s.vectors == nil {
		return nil
	}
	return &tenantEmbedder{service: s, tenant: tenant}
}

// A tenantEmbedder follows a tenant's account, which may change while an agent lives.
type tenantEmbedder struct {
	service *Service
	tenant  string

	mu      sync.Mutex
	account Account
	opened  provider.Embedder // for account, behind the cache
}

// current returns the embedder for the account of this moment.
func (t *tenantEmbedder) current(ctx context.Context) (provider.Embedder, error) {
	s := t.service
	tenant, err := s.config.Tenants.ByID(ctx, t.tenant)
	if err != nil {
		return nil, err
	}
	account := Account{Provider: tenant.Provider, BaseURL: tenant.BaseURL}
	if account.Key, err = s.config.Tenants.ProviderKey(tenant); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.opened == nil || t.account != account {
		e, err := s.config.Embeddings.Open(account)
		if err != nil {
			return nil, err
		}
		t.account, t.opened = account, embedding.Cached(meteredEmbedder{e, s, tenant}, s.vectors.Tenant(t.tenant))
	}
	return t.opened, nil
}

// Model leaves it to Embed to say why there is none.
func (t *tenantEmbedder) Model() string {
	ctx, cancel := context.WithTimeout(t.service.life, lookupTimeout)
	defer cancel()
	e, err := t.current(ctx)
	if err != nil {
		return "unavailable"
	}
	return e.Model()
}

func (t *tenantEmbedder) Embed(ctx context.Context, texts []string) (provider.Embeddings, error) {
	e, err := t.current(ctx)
	if err != nil {
		return provider.Embeddings{}, err
	}
	got, err := e.Embed(ctx, texts)

	// The tenant may have been purged while this call was writing.
	s := t.service
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupTimeout)
	defer cancel()
	if tenant, missing := s.config.Tenants.ByID(ctx, t.tenant); tenant.Deleting || errors.Is(missing, fault.NotFound) {
		err = errors.Join(err, embedding.Purge(ctx, s.config.Store.JetStream(), t.tenant))
	}
	return got, err
}

// A meteredEmbedder stops when the tenant's tokens are spent. It counts them
// itself, since the log has them only later.
type meteredEmbedder struct {
	provider.Embedder
	service *Service
	opened  tenancy.Tenant // as it was when the embedder was made for it
}

func (m meteredEmbedder) Embed(ctx context.Context, texts []string) (provider.Embeddings, error) {
	tenants := m.service.config.Tenants
	tenant, err := tenants.ByID(ctx, m.opened.ID)
	if err == nil {
		err = tenants.CheckTokens(tenant)
	}
	if err != nil {
		return provider.Embeddings{}, err
	}
	got, err := m.Embedder.Embed(ctx, texts)
	tokens := int64(max(got.Tokens, 0))
	tenants.Count(tenant.ID, apitypes.Usage{EmbeddingTokens: tokens})
	m.service.metrics.tokens.WithLabelValues("embedding").Add(float64(tokens))
	return got, m.service.modelFailure(ctx, m.opened, err)
}
