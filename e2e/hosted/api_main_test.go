package hosted

import (
	"strconv"
	"strings"
	"testing"

	"github.com/berth/berth/internal/fakemodel"
	"github.com/berth/berth/internal/testbed"
)

const (
	apiProviderKey = "the-servers-provider-key"
	apiSecretKey   = "a-long-enough-passphrase-that-seals-secrets"

	// apiHold is a message whose task runs until the file "go" exists.
	apiHold = `js: while (await readFile("go") === null) await sleep(10)`
)

// apiModel runs a message that starts with "js:". Otherwise it completes the
// task, with the last message as its summary.
func apiModel(r fakemodel.Request) fakemodel.Turn {
	last := r.Messages[len(r.Messages)-1].Content
	if script, ok := strings.CutPrefix(last, "js:"); ok {
		return fakemodel.Script(script)
	}
	return fakemodel.Script("await taskComplete(" + strconv.Quote("heard: "+last) + ")")
}

// TestAPI shares one server between tests that each have tenants of their own.
func TestAPI(t *testing.T) {
	model := fakemodel.StartFunc(apiModel)
	t.Cleanup(model.Close)
	server := testbed.Serve(t, testbed.ServeOptions{
		Flags: []string{
			"--base-url", model.URL(), "--model", "small", "--allow-model", "large", "--ask", "removeFile",
			"--max-upload", "4m", "--script-limit", "256k", "--log-level", "debug",
		},
		Env: []string{"OPENAI_API_KEY=" + apiProviderKey, "BERTH_SECRET_KEY=" + apiSecretKey},
	})
	for name, test := range map[string]func(*testing.T, *testbed.Server){
		"isolation":       apiTestIsolation,
		"sessions":        apiTestSessions,
		"tasks":           apiTestTasks,
		"events":          apiTestEvents,
		"operations":      apiTestOperations,
		"files":           apiTestFiles,
		"diff":            apiTestDiff,
		"clone":           apiTestClone,
		"idempotency":     apiTestIdempotency,
		"bad requests":    apiTestBadRequests,
		"bad files":       apiTestBadFiles,
		"stalled clients": apiTestStalledClients,
		"tenants":         tenantsTestManagement,
		"keys":            tenantsTestKeys,
		"allowance":       tenantsTestAllowance,
		"definitions":     tenantsTestDefinitions,
		"secrets":         tenantsTestSecrets,
		"max_sessions":    tenantsTestMaxSessions,
		"max_tasks":       tenantsTestMaxTasks,
		"max_tokens":      tenantsTestMaxTokens,
		"max_disk":        tenantsTestMaxDisk,
		"max_rate":        tenantsTestMaxRate,
		"open streams":    tenantsTestOpenStreams,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server)
		})
	}
}
