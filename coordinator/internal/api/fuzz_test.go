package api

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
	"unicode/utf8"

	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/id"
)

func FuzzReadJSON(f *testing.F) {
	for _, seed := range []string{"", " \n", `{"text":"é"}`, "\xef\xbb\xbf{}", "\xff\xfe{\x00}\x00", "\xfe\xff\x00", "{\xff}"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		got, err := readJSON(bytes.NewReader(body))
		switch {
		case err != nil:
			if !errors.Is(err, fault.Invalid) {
				t.Errorf("the client is not blamed: %v", err)
			}
		case !utf8.Valid(got) || len(bytes.TrimSpace(got)) == 0:
			t.Errorf("got %q", got)
		case bytes.HasPrefix(body, []byte("{")) && !bytes.Equal(got, body):
			t.Errorf("%q became %q", body, got)
		}
	})
}

// The store may run a change several times, so a patch must not touch the lists
// of the settings that it was given.
func FuzzMergePatch(f *testing.F) {
	for _, seed := range []string{`{}`, `null`, `[]`, `{"max_tasks":null}`, `{"MODELS":["b"]}`, `{"max_rate":1e999}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, patch []byte) {
		models := []string{"a"}
		settings := apitypes.TenantSettings{MaxTasks: 2, Models: models}
		_ = mergePatch(&settings, patch)
		if !reflect.DeepEqual(models, []string{"a"}) {
			t.Errorf("the old list became %q", models)
		}
	})
}

// An MCP session id becomes a store key, and is accepted for one tenant only.
func FuzzMCPToken(f *testing.F) {
	for _, seed := range []string{tokenOf("one", id.New()), tokenOf("two", "a"), tokenOf("one", "a.b"), "-", "a-b-c", id.New()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, token string) {
		accepts := func(tenant string) bool {
			x := newExchange(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/mcp", nil), clientTimeout)
			x.tenant.ID = tenant
			x.request.Header.Set(sessionHeader, token)
			_, err := new(mcpHandler).readTarget(x.request)
			return err == nil && token != ""
		}
		if one, two := accepts("one"), accepts("two"); one && two || (one || two) && !id.Valid(token) {
			t.Errorf("%q is accepted: %t and %t", token, one, two)
		}
	})
}
