package tenancy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/client"
	"github.com/berth/berth/coordinator/internal/apitypes"
	"github.com/berth/berth/internal/fault"
	"github.com/berth/berth/internal/size"
)

func TestDefinitions(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newSite(t)
	c, other := s.start(usual), s.start(usual).withStaleCache()
	acme, _ := c.add(t, "acme", settings{})
	put := func(kind apitypes.DefinitionKind, name, text string) error {
		return c.PutDefinition(ctx, acme.ID, kind, apitypes.Definition{Name: name, Text: text})
	}
	has := func(kind apitypes.DefinitionKind, want ...client.Definition) {
		t.Helper()
		if got, err := other.Definitions(ctx, acme.ID, kind); err != nil || got == nil || !slices.Equal(got, want) {
			t.Errorf("the %s are %.60q, %v", kind, got, err)
		}
	}
	ship := apitypes.Definition{Name: "Ship", Text: "\ufeff---\r\ndescription: Ships\r\n---\r\nShip $1.\r\n"}
	fix := apitypes.Definition{Name: "git:fix", Text: "Fix it."}
	must(t, put(apitypes.Commands, "ship", "Replaced."))
	must(t, put(apitypes.Commands, ship.Name, ship.Text))
	must(t, put(apitypes.Commands, fix.Name, fix.Text))

	for says, bad := range map[string]apitypes.Definition{
		"no closing ---": {Name: "ship", Text: "---\na: b\n"}, "no text": {Name: "ship"}, "not text": {Name: "ship", Text: "\x00\x01\x00\x00"},
		"256 KiB": {Name: "ship", Text: strings.Repeat("x", 256*size.KiB+1)}, "README": {Name: "readme", Text: "x"},
		"can't be a name": {Name: "../agents/x", Text: "x"}, "100 letters": {Name: strings.Repeat("é", 51), Text: "x"},
	} {
		refused(t, put(apitypes.Commands, bad.Name, bad.Text), fault.Invalid, says)
	}
	refused(t, put(apitypes.Agents, "scout", "---\nmodel: [a]\n---\nx"), fault.Invalid, "model has a list")
	refused(t, put("skills", "x", "x"), fault.Invalid, "commands or agents")
	refused(t, c.DeleteDefinition(ctx, acme.ID, apitypes.Agents, "ship"), fault.NotFound, "ship")
	has(apitypes.Commands, fix, ship)
	has(apitypes.Agents)
	must(t, other.DeleteDefinition(ctx, acme.ID, apitypes.Commands, "SHIP"))
	refused(t, c.DeleteDefinition(ctx, acme.ID, apitypes.Commands, "ship"), fault.NotFound, "ship")
	has(apitypes.Commands, fix)

	half := strings.Repeat("<", maxDefinitionText/2)
	must(t, put(apitypes.Agents, "a", half))
	must(t, put(apitypes.Agents, "b", half))
	refused(t, put(apitypes.Agents, "c", "x"), fault.TooLarge, "512 KiB")
	for i := range maxDefinitions - 1 {
		must(t, put(apitypes.Commands, fmt.Sprint("c", i), "x"))
	}
	refused(t, put(apitypes.Commands, "more", "x"), fault.Conflict, "200 commands")
	must(t, put(apitypes.Commands, fix.Name, "There is still room to replace one."))
}
