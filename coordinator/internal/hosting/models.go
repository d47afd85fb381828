package hosting

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth/coordinator/internal/embedding"
	"github.com/berth/berth/coordinator/internal/tenancy"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/provider"
)

// models opens the models and embedders that tenants may use, and redacts their errors.
type models struct {
	ctx     context.Context // the service's
	config  *Config
	vectors *embedding.Stream // the cache of embeddings, or nil if the service doesn't embed
	tokens  *prometheus.CounterVec
}

func (m *models) allowed(tenant tenancy.Tenant, name string) bool {
	return slices.Contains(m.config.Tenants.Allowance(tenant).Models, name)
}

// open returns a model, if the tenant may use it.
func (m *models) open(tenant tenancy.Tenant, name string) (provider.Provider, error) {
	if (name != "" || tenant.Models != nil) && !m.allowed(tenant, name) {
		return nil, fault.Forbidden.Errorf("the tenant may not use this session's model, %q", name)
	}
	model, err := m.config.Provider(tenant, name)
	if err != nil {
		return nil, fault.Conflict.Errorf("the session can't run a task: %v", err)
	}
	return model, nil
}

var (
	citedFlag = regexp.MustCompile(`\((--[a-z-]+)\)`)

	// urlQuery matches the query of a URL, which a service may echo with a key in it.
	urlQuery = regexp.MustCompile(`\?\S+=\S*`)

	// tenantWording replaces the flags in a provider's advice with the tenant's settings.
	tenantWording = strings.NewReplacer(
		"--embedding-base-url or --base-url", "the tenant's base_url",
		"--base-url", "the tenant's base_url",
		"OPENAI_API_KEY, or with --embedding-base-url BERTH_EMBEDDING_API_KEY", "the tenant's provider key",
		"OPENAI_API_KEY", "the tenant's provider key",
		"--model", "the session's model",
		"--embedding-model", "the operator's --embedding-model",
		"--reasoning-effort", "the operator's --reasoning-effort",
	)

	// requestStatuses are the HTTP statuses that blame the request itself. A
	// failure in the middle of a reply has status 0.
	requestStatuses = []int{0, http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}
)

// ForTenant returns an error's message as a tenant gets it: a flag that it cites
// for a limit is said to be the operator's.
func ForTenant(message string) string {
	return citedFlag.ReplaceAllString(message, "(the operator's $1)")
}

// redact returns what a tenant may know of the error of a model or an embedder,
// which may be nil, and logs the rest. The result is retryable if err is.
func (m *models) redact(ctx context.Context, tenant tenancy.Tenant, err error) error {
	if err == nil {
		return nil
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	public := provider.Error{Message: err.Error(), Err: err}
	if failure, ok := errors.AsType[*provider.Error](err); ok {
		public = *failure
	}
	if tenant.BaseURL == "" {
		m.config.Log.Warn("a request to the model's service failed",
			"tenant", tenant.Name, "error", urlQuery.ReplaceAllString(err.Error(), "?…"))
		public.Message = withoutEndpoint(&public, tenant)
	}
	public.Message = tenantWording.Replace(public.Message)
	return &public
}

// withoutEndpoint describes a failure of the operator's endpoint. An error from the
// service or the network may hold any part of its address, so its text is passed
// on only if it is about the tenant's request, and mentions no key.
func withoutEndpoint(failure *provider.Error, tenant tenancy.Tenant) string {
	const service = "the model's service "
	first, words, _ := strings.Cut(failure.Message, " ")
	aboutRequest := failure.Err == nil && !failure.Temporary && slices.Contains(requestStatuses, failure.Status) &&
		!strings.Contains(words, "base-url")
	if where, err := url.Parse(first); err == nil && where.Host != "" && aboutRequest && !strings.Contains(strings.ToLower(words), "key") {
		return service + withoutAddresses(words, where)
	}

	what, advice := "gave no whole answer", "the operator's log says more"
	if failure.Status != 0 {
		what = strings.TrimSpace(fmt.Sprintf("answered %d %s", failure.Status, http.StatusText(failure.Status)))
	}
	switch denied := failure.Status == http.StatusUnauthorized || failure.Status == http.StatusForbidden; {
	case failure.Overflow:
		advice = "the request is too long for this model"
	case denied && tenant.Public().HasProviderKey:
		advice = "check the tenant's provider key"
	}
	return fmt.Sprintf("%s%s (%s)", service, what, advice)
}

// withoutAddresses replaces each word that holds a URL, a query, or a part of where.
func withoutAddresses(text string, where *url.URL) string {
	parts := []string{"://", where.Hostname(), where.Path}
	words := strings.Fields(text)
	for i, word := range words {
		holds := func(part string) bool {
			return part != "" && strings.Contains(strings.ToLower(word), strings.ToLower(part))
		}
		if urlQuery.MatchString(word) || slices.ContainsFunc(parts, holds) {
			words[i] = "[address]"
		}
	}
	return strings.Join(words, " ")
}
