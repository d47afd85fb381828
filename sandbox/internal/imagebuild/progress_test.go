package imagebuild

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/sandbox/internal/docker"
	"github.com/berth/berth/sandbox/internal/imagebuild/imagetest"
)

func TestToolLog(t *testing.T) {
	for _, tt := range []struct {
		name   string
		writes []string
		want   string
	}{
		{"nothing", []string{"\n \n"}, ""},
		{"pieces", []string{"a", "b\r\nc"}, "\n  ab\n  c"},
		{"colours", []string{"\x1b[91mE: no\n\x1b[0m"}, "\n  E: no"},
		{"credentials", []string{"Err https://me:p@ss@m.test/d\n"}, "\n  Err https://m.test/d"},
		{"long line", []string{strings.Repeat("x", 9999), "y\n"}, "\n  " + strings.Repeat("x", maxLineBytes)},
		{"many lines", []string{"first\n", strings.Repeat("x\n", tailLines)}, strings.Repeat("\n  x", tailLines)},
	} {
		t.Run(tt.name, func(t *testing.T) {
			var log toolLog
			for _, text := range tt.writes {
				_, err := io.WriteString(&log, text)
				must(t, err)
			}
			if got := log.String(); got != tt.want {
				t.Errorf("got %q, want %q", got, tt.want)
			}
		})
	}
}

// useDockerConfig gives the test a config.json, and the credential helper
// "test", which has the password "secret" for every registry.
func useDockerConfig(t *testing.T, config string) {
	t.Helper()
	const helper = "#!/bin/sh\necho '{\"Username\": \"user\", \"Secret\": \"secret\"}'\n"
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "docker-credential-test"), []byte(helper), 0o700))
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestPullUsesDockersCredentials(t *testing.T) {
	client := imagetest.Connect(t)
	private, public := registry(t, "secret"), registry(t, "")
	login := func(password string) string {
		return fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, private, base64.StdEncoding.EncodeToString([]byte("user:"+password)))
	}
	for _, tt := range []struct{ name, host, config, wantErr string }{
		{"a stored login", private, login("secret"), ""},
		{"a store", private, `{"credsStore": "test"}`, ""},
		{"the registry's helper", private, fmt.Sprintf(`{"credsStore": "absent", "credHelpers": {%q: "test"}}`, private), ""},
		{"a public image with a broken store", public, `{"credsStore": "absent"}`, ""},
		{"no login", private, `{}`, "no basic auth credentials"},
		{"a wrong password", private, login("guess"), "unauthorized"},
		{"a broken store", private, `{"credsStore": "absent"}`, "docker-credential-absent"},
		{"a helper that is a path", private, `{"credsStore": "x/../test"}`, "names a credential helper by a path"},
		{"a broken file", private, `{`, "config.json"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			useDockerConfig(t, tt.config)
			name := tt.host + "/base"
			t.Cleanup(func() { must(t, client.RemoveImage(context.WithoutCancel(t.Context()), name)) })
			var progress strings.Builder
			checkError(t, Pull(t.Context(), client, name, &progress), tt.wantErr)
			if tt.wantErr == "" {
				expect.Contains(t, progress.String(), "Pulling image "+name+"\n", "Pulled image "+name)
			}
		})
	}
}

func TestBuildPullsAPrivateBase(t *testing.T) {
	client := imagetest.Connect(t)
	base := registry(t, "secret") + "/base"
	t.Cleanup(func() { must(t, client.RemoveImage(context.WithoutCancel(t.Context()), base)) })
	useDockerConfig(t, `{"credsStore": "test"}`)
	b, err := newBuilder(client, Options{Tag: imagetest.Tag(t, client), Method: methodAuto, Base: base})
	must(t, err)
	b.root = t.TempDir() // An attempt to bootstrap shows as an error.
	must(t, b.build(t.Context()))
}

func TestPullReportsNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		report := pullReporter(&out)
		for second := range 10 {
			report(docker.PullProgress{Layers: 2, Done: min(second/3, 1), Downloaded: int64(min(second, 6))})
			time.Sleep(time.Second)
		}
		want := "  3 bytes downloaded, 1 of 2 layers ready\n  6 bytes downloaded, 1 of 2 layers ready\n"
		if out.String() != want {
			t.Errorf("got %q, want %q", &out, want)
		}
	})
}
