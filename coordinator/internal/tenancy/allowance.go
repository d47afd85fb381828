package tenancy

import (
	"slices"

	"github.com/distribution/reference"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/allow"
	"github.com/berth/berth/internal/fault"
)

// An Allowance is what sessions may choose from. The first image and the first
// model are the defaults. Its lists are read-only.
type Allowance struct {
	Images, Models, AllowHosts []string
}

// A Choice is what one session has.
type Choice struct {
	Image      string
	Model      string // "" if there is none to be had
	AllowHosts []string
}

// Allowance returns a tenant's lists where it has them, even empty ones, and
// otherwise the server's. It leaves out hosts above the server's ceiling.
func (r *Registry) Allowance(t Tenant) Allowance {
	a := r.server
	if t.Images != nil {
		a.Images = t.Images
	}
	if t.Models != nil {
		a.Models = t.Models
	}
	if t.AllowHosts != nil {
		if a.AllowHosts = t.AllowHosts; len(r.server.AllowHosts) > 0 {
			a.AllowHosts = r.server.Keep(t.AllowHosts)
		}
	}
	return a
}

// Narrow returns what a new session gets. Asking for more than a has is
// [fault.Forbidden], and for a malformed host [fault.Invalid].
func (a Allowance) Narrow(spec apitypes.NewSession) (Choice, error) {
	if err := checkHosts(spec.AllowHosts); err != nil {
		return Choice{}, err
	}
	image, ok := choose(a.Images, spec.Image, sameImage)
	if a.Images != nil && len(a.Images) == 0 { // "" would be the node's default
		return Choice{}, fault.Forbidden.Errorf("the tenant is allowed no image, so it can't have a session")
	} else if !ok {
		return Choice{}, forbidden("image", spec.Image, a.Images)
	}
	model, ok := choose(a.Models, spec.Model, func(a, b string) bool { return a == b })
	if !ok {
		return Choice{}, forbidden("model", spec.Model, a.Models)
	}
	for _, host := range spec.AllowHosts {
		if !allow.Covers(a.AllowHosts, host) {
			return Choice{}, forbidden("host", host, a.AllowHosts)
		}
	}
	hosts := spec.AllowHosts
	if hosts == nil {
		hosts = a.AllowHosts
	}
	return Choice{Image: image, Model: model, AllowHosts: append([]string{}, hosts...)}, nil
}

// Keep returns those of a session's hosts that are still wholly allowed. It is never nil.
func (a Allowance) Keep(hosts []string) []string {
	kept := []string{}
	for _, host := range hosts {
		if slices.Contains(a.AllowHosts, host) || allow.Covers(a.AllowHosts, host) {
			kept = append(kept, host)
		}
	}
	return kept
}

// choose returns the list's own spelling of what is wanted, or its default.
func choose(list []string, wanted string, same func(a, b string) bool) (string, bool) {
	for _, entry := range list {
		if wanted == "" || same(entry, wanted) {
			return entry, true
		}
	}
	return "", wanted == ""
}

// sameImage knows that debian is docker.io/library/debian:latest.
func sameImage(a, b string) bool {
	full := func(image string) string {
		if named, err := reference.ParseDockerRef(image); err == nil {
			return named.String()
		}
		return image
	}
	return full(a) == full(b)
}

func forbidden(kind, wanted string, allowed []string) error {
	return fault.Forbidden.Errorf("the %s %.300q is not allowed; the allowed %ss are: %s", kind, wanted, kind, enumerate(allowed))
}
