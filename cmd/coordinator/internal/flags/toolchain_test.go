package flags

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"
)

func TestTheStrongerSourceChoosesTheToolchain(t *testing.T) {
	for _, tt := range []struct{ line, toolchainVariable, imageVariable, file, want string }{
		{"", "", "", "", "/"},
		{"--image a", "host", "", "", "image/a"},
		{"--toolchain HOST", "", "a", "", "host/"},
		{"", "host", "a", "", "host/"},
		{"--image a", "", "", "toolchain: host", "/a"},
		{"", "", "a", "toolchain: host", "/a"},
		{"", "host", "", "image: a", "host/"},
		{"", "", "", "image: a\nprojects: {/: {toolchain: host}}", "host/"},
		{"", "", "", "toolchain: host\nprojects: {/: {image: a}}", "/a"},
		{"--toolchain auto", "host", "", "image: a", "auto/a"},

		// A conflict within one source is left for the session to report.
		{"--toolchain host --image a", "", "", "", "host/a"},
		{"", "", "", "toolchain: host\nimage: a", "host/a"},
	} {
		t.Setenv("XDG_CONFIG_HOME", t.TempDir())
		t.Setenv("BERTH_TOOLCHAIN", tt.toolchainVariable)
		t.Setenv("BERTH_IMAGE", tt.imageVariable)
		err := errors.Join(os.Mkdir(userConfigDir(), 0o700),
			os.WriteFile(filepath.Join(userConfigDir(), "config.yaml"), []byte(tt.file), 0o600))
		if err != nil {
			t.Fatal(err)
		}
		var session Session
		var got string
		run := &cli.Command{Name: "run", Flags: session.Flags(), Before: ReadUserConfig, Action: func(c *cli.Context) error {
			opts, err := session.Resolve(c)
			got = string(opts.Toolchain) + "/" + opts.Container.Image
			return err
		}}
		program := &cli.App{Commands: []*cli.Command{run, {Name: "exec"}, {Name: "login"}}}
		UnsetEmptyVariables(program)
		if err := program.Run(strings.Fields("coordinator run " + tt.line)); err != nil || got != tt.want {
			t.Errorf("%+v: got %q, %v", tt, got, err)
		}
	}
}
