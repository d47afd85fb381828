package lifecycle

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/size"
	"github.com/berth/berth/internal/testbed"
)

func TestLimitsHoldBetweenScripts(t *testing.T) {
	t.Parallel()
	server := serve(t)

	t.Run("the log counts as disk", func(t *testing.T) {
		c, _ := server.Tenant(t, client.NewTenant{Name: "wordy", TenantSettings: client.TenantSettings{MaxDisk: size.MiB}})
		s, script := newSession(t, server.DataDir, c), "return 1 //"+strings.Repeat("x", 2*size.MiB)
		s.exec(script)
		_, err := c.Execute(t.Context(), s.id, client.Script{Script: script})
		if client.Status(err) != http.StatusTooManyRequests || !strings.Contains(err.Error(), "max_disk") {
			t.Errorf("a script past the quota got %v", err)
		}
	})

	t.Run("a revoked host is out of a background process's reach", func(t *testing.T) {
		site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		defer site.Close()
		hosts := []string{site.Listener.Addr().String()}
		c, _ := server.Tenant(t, client.NewTenant{Name: "curious", TenantSettings: client.TenantSettings{AllowHosts: hosts}})
		s := newSession(t, server.DataDir, c)
		s.exec(`await bash("touch runs-ID; while sleep 0.1; do curl -so /dev/null -w '%{http_code} ' ` + site.URL + ` >> runs-ID; done > /dev/null 2>&1 &")`)
		answered := func(status string) func() bool {
			return func() bool {
				statuses, _ := os.ReadFile(filepath.Join(s.workspace(), "runs-"+s.id))
				return strings.Contains(string(statuses), status)
			}
		}
		testbed.Eventually(t, "the host is reached", answered("200"))
		_, err := server.Client(t, server.AdminKey).UpdateTenant(t.Context(), "curious", client.TenantPatch{AllowHosts: &[]string{}})
		must(t, err)
		testbed.Eventually(t, "the host is refused", answered("403"))
	})
}
