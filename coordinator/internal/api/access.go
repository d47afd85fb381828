package api

import (
	"net/http"
	"strings"

	"github.com/berth/berth/coordinator/internal/session"
	"github.com/berth/berth/internal/fault"
)

// An access says whose key a route takes. The zero value is the strictest.
type access int

const (
	adminKey  access = iota
	ownerKey         // the admin's, or that of the tenant in the path
	tenantKey        // any tenant's, for its own sessions
	anyKey
	anyone
)

var accessDocs = map[access]string{
	adminKey:  "Needs the admin key.",
	ownerKey:  "Needs the admin key, or one of this tenant's.",
	tenantKey: "Needs a tenant's key.",
	anyKey:    "Needs any key.",
	anyone:    "Needs no key.",
}

// adminOwner stands for the admin where others have a tenant's id, which is longer.
const adminOwner = "admin"

// owner returns whose limits and idempotency keys the request uses.
func (x *exchange) owner() string {
	if x.caller.Admin {
		return adminOwner
	}
	return x.caller.Tenant.ID
}

func (a *API) authenticate(x *exchange) (err error) {
	scheme, key, _ := strings.Cut(x.request.Header.Get("Authorization"), " ")
	if x.key = strings.TrimSpace(key); x.key == "" || !strings.EqualFold(scheme, "Bearer") {
		return fault.Unauthorized.Errorf(`the request needs an API key, in the header "Authorization: Bearer KEY"`)
	}
	x.caller, err = a.cfg.Tenants.Authenticate(x.request.Context(), x.key)
	return err
}

// authorize settles what the request is about, and whether that is the caller's.
func (a *API) authorize(x *exchange, needs access) error {
	x.tenant = x.caller.Tenant
	if name := x.request.PathValue("tenant"); name != "" {
		if err := a.findTenant(x, name); err != nil {
			return err
		}
	}
	x.subject = session.Ref{Tenant: x.tenant.ID, Session: x.request.PathValue("id")}
	switch {
	case needs == adminKey && !x.caller.Admin:
		return fault.Forbidden.Errorf("this route needs the admin key")
	case needs == tenantKey && x.caller.Admin:
		return fault.Forbidden.Errorf("the admin key has no sessions: use a tenant's key")
	}
	return nil
}

// findTenant gives a tenant one answer for every other name, taken or not.
func (a *API) findTenant(x *exchange, name string) (err error) {
	missing := fault.NotFound.Errorf("there is no tenant %.80q", name)
	if !x.caller.Admin {
		if !strings.EqualFold(name, x.caller.Tenant.Name) {
			return missing
		}
		return nil
	}
	if x.tenant, err = a.cfg.Tenants.ByName(x.request.Context(), name); err != nil {
		return err
	}
	// A deletion that was cut short can be asked for again.
	if x.tenant.Deleting && x.request.Method != http.MethodDelete {
		return missing
	}
	return nil
}
