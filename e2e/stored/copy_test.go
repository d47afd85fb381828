package stored

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/coordinator/local"
	"github.com/berth/berth/internal/testbed"
)

// A copyRecord is copy.json. Its tar is laid out as a [localRecord]'s.
type copyRecord struct {
	localRecord
	Diff string `json:"diff"`

	// Original and Applied are greeting.txt in the workspace, before and after the diff.
	Original string `json:"original"`
	Applied  string `json:"applied"`
}

func TestCopySessionOpens(t *testing.T) {
	t.Parallel()
	eachFormat(t, "copy", checkCopy)
}

func checkCopy(t *testing.T, dir string, want copyRecord) { //nolint:thelper // it is the test
	checkLocal(t, dir, want.localRecord)
	wantGreeting(t, dir, want.Original)

	session, err := local.Open(t.Context(), local.Options{
		Dir: filepath.Join(dir, "workspace"), DataDir: local.DataDir(filepath.Join(dir, "data")),
		Resume: want.Session, Runner: testbed.Runner(t),
	})
	must(t, err)
	defer func() { must(t, session.Close()) }()
	var diff strings.Builder
	must(t, session.Diff(t.Context(), &diff))
	if diff.String() != want.Diff {
		t.Errorf("the diff is\n%s\nand was\n%s", &diff, want.Diff)
	}
	must(t, session.Apply(t.Context(), strings.NewReader(want.Diff)))
	wantGreeting(t, dir, want.Applied)
}

func wantGreeting(t *testing.T, dir, want string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(dir, "workspace", "greeting.txt")); string(got) != want {
		t.Errorf("the workspace's greeting is %q (%v), want %q", got, err, want)
	}
}
