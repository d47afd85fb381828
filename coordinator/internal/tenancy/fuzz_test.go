package tenancy

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/allow"
	"github.com/berth/berth/internal/fault"
)

// Whatever a new session asks for, it gets only what its tenant is allowed.
func FuzzNarrow(f *testing.F) {
	f.Add("", "", "api.example.com")
	f.Add("docker.io/library/debian:12", "large", "@github")
	f.Add("debian", "huge", "*.com")
	f.Add("Debian@sha256:0", "small", "https://user:password@db.example.org:5432")
	f.Fuzz(func(t *testing.T, image, model, host string) {
		allowed := usual.Server
		got, err := allowed.Narrow(apitypes.NewSession{Image: image, Model: model, AllowHosts: []string{host}})
		if err != nil {
			if !errors.Is(err, fault.Invalid) && !errors.Is(err, fault.Forbidden) {
				t.Errorf("the client is not blamed: %v", err)
			}
			return
		}
		if !slices.Contains(allowed.Images, got.Image) || !slices.Contains(allowed.Models, got.Model) ||
			!allow.Covers(allowed.AllowHosts, got.AllowHosts[0]) {
			t.Errorf("got %+v", got)
		}
	})
}

// A secret that is accepted can't add a line to a request's headers or a variable to the environment.
func FuzzCheckSecret(f *testing.F) {
	f.Add("TOKEN", "api.example.com", "Authorization", "value-of-a-secret")
	f.Add("A=B", "example.com:443", "", "value-of-a-secret")
	f.Add("TOKEN\n", "https://user:password@example.com", "X-Key\r\nHost", "a\r\nb")
	f.Fuzz(func(t *testing.T, name, host, header, value string) {
		if checkSecret(secret{Name: name, Host: host, Header: header}, value) != nil {
			return
		}
		if strings.ContainsAny(name+header+value, "\r\n\x00") || strings.Contains(name, "=") {
			t.Errorf("accepted %q, %q and %q", name, header, value)
		}
	})
}
