package hosting

import (
	"net/url"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/internal/apitypes"
)

// What checkGit accepts can't be taken by git for an option, a refspec or a local
// path, and puts no password into the sandbox.
func FuzzCheckGit(f *testing.F) {
	f.Add("https://example.com/repo.git", "main")
	f.Add("https://user:password@example.com/repo", "")
	f.Add("file:///repo", "v1")
	f.Add("--upload-pack=x", "main")
	f.Add("HTTP://example.com", "--force")
	f.Add("http://example.com", "a:b\n")
	f.Fuzz(func(t *testing.T, address, ref string) {
		if checkGit(&apitypes.Git{URL: address, Ref: ref}) != nil {
			return
		}
		scheme, rest, _ := strings.Cut(strings.ToLower(address), "://")
		authority := rest[:strings.IndexAny(rest+"/", "/?#")]
		if scheme != "http" && scheme != "https" || strings.Contains(authority, "@") {
			t.Errorf("accepted the URL %q", address)
		}
		if strings.HasPrefix(ref, "-") || strings.ContainsAny(ref, ":\n\x00") {
			t.Errorf("accepted the ref %q", ref)
		}
	})
}

// A model's error may quote a tenant's request, and must not show the operator's endpoint.
func FuzzWithoutAddresses(f *testing.F) {
	f.Add("no such model at https://Models.Example.com/private/v1?key=1")
	f.Add("POST /PRIVATE/v1/chat failed on models.example.com:443")
	f.Add("the prompt is too long\xff")
	endpoint := &url.URL{Scheme: "https", Host: "models.example.com", Path: "/private/v1"}
	f.Fuzz(func(t *testing.T, text string) {
		got := strings.ToLower(withoutAddresses(text, endpoint))
		for _, part := range []string{"://", endpoint.Host, endpoint.Path} {
			if strings.Contains(got, part) {
				t.Errorf("%q still has %q", got, part)
			}
		}
	})
}
