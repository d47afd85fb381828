package tenancy

import (
	"reflect"
	"testing"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/fault"
)

func TestNarrow(t *testing.T) {
	type session = apitypes.NewSession
	r, none := &Registry{server: usual.Server}, []string{}
	for name, tc := range map[string]struct {
		tenant settings
		asks   session
		want   Choice
		kind   fault.Kind
		says   string
	}{
		"the server's defaults": {want: Choice{"berth-sandbox", "small", usual.Server.AllowHosts}},
		"the tenant's defaults": {
			tenant: settings{Images: []string{"own"}, Models: []string{"mine"}, AllowHosts: []string{"github.com"}},
			want:   Choice{"own", "mine", []string{"github.com"}},
		},
		"less": {
			asks: session{Image: "docker.io/library/debian:12", Model: "large", AllowHosts: []string{"API.github.com:443", "*.eu.example.com"}},
			want: Choice{"debian:12", "large", []string{"API.github.com:443", "*.eu.example.com"}},
		},
		"no hosts":            {asks: session{Image: "berth-sandbox:latest", AllowHosts: none}, want: Choice{"berth-sandbox", "small", none}},
		"a tenant with none":  {tenant: settings{Models: none, AllowHosts: none}, want: Choice{"berth-sandbox", "", none}},
		"one with no image":   {tenant: settings{Images: none}, kind: fault.Forbidden, says: "no image"},
		"another image":       {asks: session{Image: "debian"}, kind: fault.Forbidden, says: "berth-sandbox, debian:12"},
		"the server's model":  {tenant: settings{Models: none}, asks: session{Model: "small"}, kind: fault.Forbidden, says: "none"},
		"another port":        {asks: session{AllowHosts: []string{"db.example.org"}}, kind: fault.Forbidden, says: "db.example.org:5432"},
		"more than it is let": {tenant: settings{AllowHosts: []string{"github.com"}}, asks: session{AllowHosts: []string{"@github"}}, kind: fault.Forbidden, says: "@github"},
		"a malformed host":    {asks: session{AllowHosts: []string{"a b"}}, kind: fault.Invalid, says: "not a host"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := r.Allowance(Tenant{TenantSettings: tc.tenant}).Narrow(tc.asks)
			if tc.kind != "" {
				refused(t, err, tc.kind, tc.says)
			} else if err != nil || !reflect.DeepEqual(got, tc.want) {
				t.Errorf("got %#v, %v; want %#v", got, err, tc.want)
			}
		})
	}
}

func TestAServerWithoutHostsIsNoCeiling(t *testing.T) {
	r, own := &Registry{}, settings{AllowHosts: []string{"@pypi"}}
	must(t, r.checkSettings(own, nil))
	hosts := []string{"pypi.org", "github.com"}
	if got := r.Allowance(Tenant{TenantSettings: own}).Keep(hosts); !reflect.DeepEqual(got, hosts[:1]) {
		t.Errorf("a tenant with a list keeps %v", got)
	}
	if got := r.Allowance(Tenant{}).Keep(hosts); got == nil || len(got) > 0 {
		t.Errorf("one without keeps %#v", got)
	}
}
