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

	"github.com/berth/berth/coordinator/internal/tenancy"
	"github.com/berth/berth/provider"
)

var (
	citedFlag = regexp.MustCompile(`\((--[a-z-]+)\)`)

	// query is that of a URL, which a service may echo with a key in it.
	query = regexp.MustCompile(`\?\S+=\S*`)

	// tenantTerms turn a provider's advice, which is for the command line, into a tenant's.
	tenantTerms = strings.NewReplacer(
		"--embedding-base-url or --base-url", "the tenant's base_url",
		"--base-url", "the tenant's base_url",
		"OPENAI_API_KEY, or with --embedding-base-url BERTH_EMBEDDING_API_KEY", "the tenant's provider key",
		"OPENAI_API_KEY", "the tenant's provider key",
		"--model", "the session's model",
		"--embedding-model", "the operator's --embedding-model",
		"--reasoning-effort", "the operator's --reasoning-effort",
	)

	// requestStatuses are those by which a service finds fault with the request
	// itself. A failure within a reply has none.
	requestStatuses = []int{0, http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}
)

// ForTenant returns an error's message as a tenant gets it: a flag that it cites
// for a limit is said to be the operator's.
func ForTenant(message string) string {
	return citedFlag.ReplaceAllString(message, "(the operator's $1)")
}

// modelFailure returns what a tenant may know of the error of a model or an
// embedder, which may be nil, and logs the rest. It stays as fit for a retry.
func (s *Service) modelFailure(ctx context.Context, tenant tenancy.Tenant, err error) error {
	if err == nil {
		return nil
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	told := provider.Error{Message: err.Error(), Err: err}
	if failure, ok := errors.AsType[*provider.Error](err); ok {
		told = *failure
	}
	if tenant.BaseURL == "" {
		s.config.Log.Warn("a request to the model's service failed", "tenant", tenant.Name, "error", query.ReplaceAllString(err.Error(), "?…"))
		told.Message = withoutEndpoint(&told, tenant)
	}
	told.Message = tenantTerms.Replace(told.Message)
	return &told
}

// withoutEndpoint describes a failure of the operator's endpoint. The words of a
// service or of the network may hold any part of its address, so they are passed
// on only if they are about the tenant's request, and speak of no key.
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
		if query.MatchString(word) || slices.ContainsFunc(parts, holds) {
			words[i] = "[address]"
		}
	}
	return strings.Join(words, " ")
}
