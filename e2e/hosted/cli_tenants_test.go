package hosted

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

func TestCLITenants(t *testing.T) {
	model := fakemodel.StartFunc(func(fakemodel.Request) fakemodel.Turn { return fakemodel.Script(`await taskComplete("Done.")`) })
	defer model.Close()
	server := testbed.Serve(t, testbed.ServeOptions{
		Flags: []string{"--pool", "0", "--base-url", model.URL()}, Env: []string{"OPENAI_API_KEY=sk-server"},
	})
	admin := func(t *testing.T) *cliUser {
		t.Helper()
		return cliNewUser(t, nil, "BERTH_SERVER="+server.URL, "BERTH_ADMIN_KEY="+server.AdminKey, "BERTH_MAX_TASKS=99")
	}
	key := admin(t).out("tenants create acme --max-sessions 3 --max-disk 1g --allow-host example.com,example.org --base-url " + model.URL())
	owner := func(t *testing.T, files map[string]string) *cliUser {
		t.Helper()
		return cliNewUser(t, files, "BERTH_SERVER="+server.URL, "BERTH_API_KEY="+key)
	}

	t.Run("settings", func(t *testing.T) {
		u := admin(t)
		u.out("tenants create other --max-sessions 3 --max-tokens 5 --allow-model a --allow-model b --allow-image c")
		u.run(0, "tenants", "set", "other", "--max-sessions", "0", "--max-rate", "2.5", "--reset", "allow-image", "--allow-host", "")
		want := client.TenantSettings{MaxTokens: 5, MaxRate: 2.5, Models: []string{"a", "b"}, AllowHosts: []string{}}
		if got := cliJSON[client.Tenant](u, "tenants show other")[0].TenantSettings; fmt.Sprintf("%#v", got) != fmt.Sprintf("%#v", want) {
			t.Errorf("got %#v, want %#v", got, want)
		}
		contains(t, u.out("tenants"), "acme", "1 GiB", "other", "no limit")
		u.out("tenants rm other")
		u.refused("tenants show other", "other")
		contains(t, owner(t, nil).out("tenants show"), "acme", "example.com, example.org", "the server's")
	})

	t.Run("refusals", func(t *testing.T) {
		u := admin(t)
		for line, want := range map[string]string{
			"tenants craete x":                         `no command "craete"`,
			"tenants create":                           "takes TENANT",
			"tenants create acme":                      "acme",
			"tenants show":                             "name the tenant",
			"tenants set acme":                         "needs a setting",
			"tenants set acme --max-tasks -1":          "below zero",
			"tenants set acme --reset nope":            `"nope"`,
			"tenants usage acme --from may":            "YYYY-MM-DD",
			"tenants provider-key set acme sk-1":       "takes [TENANT]",
			"tenants provider-key set acme":            "no value",
			"tenants secrets set acme A=1@example.com": "NAME@HOST",
			"tenants commands set acme none.md":        "none.md",
		} {
			u.refused(line, want)
		}
		cliNewUser(t, nil).refused("tenants --server "+server.URL, "BERTH_ADMIN_KEY or BERTH_API_KEY")
		owner(t, nil).refused("tenants set acme --max-sessions 0", "admin")
	})

	t.Run("keys", func(t *testing.T) {
		u := owner(t, nil)
		made := cliJSON[client.Key](u, "tenants keys create --label ci")[0]
		contains(t, u.out("tenants keys list"), made.ID, "ci")
		second := cliNewUser(t, nil, "BERTH_SERVER="+server.URL, "BERTH_API_KEY="+made.Key+"\r\n")
		second.out("sessions")
		u.out("tenants keys revoke acme " + made.ID)
		second.refused("sessions", "key")
	})

	t.Run("secrets", func(t *testing.T) {
		u := owner(t, nil)
		u.env = append(u.env, "MINE=hidden")
		u.out("tenants secrets set acme A@example.com/X-Key --from-env MINE")
		p := u.onTerminal("tenants", "secrets", "set", "acme", "B@example.org")
		p.answers("Value:", "hidden\r")
		p.exits(0)
		listed := u.out("tenants secrets list")
		contains(t, listed, "example.com", "X-Key", "example.org")
		if strings.Contains(listed+p.stdout.String(), "hidden") {
			t.Errorf("a value is in %q or %q", listed, &p.stdout)
		}
		u.out("tenants secrets rm acme A")
		if left := cliJSON[client.Secret](u, "tenants secrets list"); len(left) != 1 || left[0].Name != "B" {
			t.Errorf("left %+v", left)
		}
	})

	t.Run("its own commands, agents and model", func(t *testing.T) {
		u := owner(t, map[string]string{"greet.MD": "\ufeffGreet $ARGUMENTS.\r\n", "critic.md": "---\ndescription: Finds faults\n---\nCriticise.\n"})
		u.out("tenants commands set acme greet.MD")
		u.out("tenants agents set acme critic.md")
		contains(t, u.out("tenants commands list")+u.out("tenants agents show acme critic"), "greet", "Criticise.")
		u.run(0, "run", "/greet Ann")
		u.stdin = "sk-own\r\n"
		u.out("tenants provider-key set")
		u.out("run again --resume " + cliJSON[client.Session](u, "sessions")[0].ID)
		sent := model.Requests()
		contains(t, string(sent[0].Body), "Greet Ann.")
		if first, second := sent[0].Header.Get("Authorization"), sent[1].Header.Get("Authorization"); first != "" || second != "Bearer sk-own" {
			t.Errorf("the tenant's URL got the keys %q and %q", first, second)
		}
		if total := cliJSON[client.UsageReport](u, "tenants usage")[0].Total; total.Tasks != 2 || total.InputTokens != 200 {
			t.Errorf("the usage is %+v", total)
		}
		contains(t, u.out("tenants usage --from 2020-01-01"), "Sessions: 1", "total", "200")
		u.out("tenants commands rm acme greet")
		u.refused("tenants commands show acme greet", `"greet"`)
	})
}
