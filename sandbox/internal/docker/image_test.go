package docker_test

import (
	"bytes"
	"context"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/expect"
	"github.com/berth/berth/sandbox/internal/docker"
	"github.com/berth/berth/sandbox/internal/imagebuild/imagetest"
)

func TestConnectSaysWhatToDo(t *testing.T) {
	for host, want := range map[string]string{
		"unix://" + filepath.Join(t.TempDir(), "s"): "install and start Docker",
		"nonsense": "check DOCKER_HOST",
	} {
		t.Setenv("DOCKER_HOST", host)
		_, err := docker.Connect(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want one line with %q", host, err, want)
		}
	}
}

// A cancelWriter cancels a context when it is written to.
type cancelWriter context.CancelFunc

func (cancel cancelWriter) Write(p []byte) (int, error) {
	cancel()
	return len(p), nil
}

func TestDeriveImage(t *testing.T) {
	for _, tt := range []struct{ name, script, wantErr string }{
		{"succeeds with no network", `[ "$(cd /sys/class/net; echo eth*)" = "eth*" ]`, ""},
		{"fails", "exit 3", "exit status 3"},
		{"is cancelled", "echo started; sleep 600", "context canceled"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			client := imagetest.Connect(t)
			// A container left behind would make the removal of its base fail the test.
			base, tag := imagetest.Base(t, client), imagetest.Tag(t, client)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			err := client.DeriveImage(ctx, docker.ImageDerivation{
				From: base, Tag: tag, Container: tag, Output: cancelWriter(cancel),
				Command: []string{"/bin/sh", "-c", tt.script},
				Config:  docker.ImageConfig{Labels: map[string]string{"extras": "g++ tree"}},
			})
			if (err == nil) != (tt.wantErr == "") || err != nil && !strings.Contains(err.Error(), tt.wantErr) {
				t.Fatalf("got error %v, want %q", err, tt.wantErr)
			}
			img, err := client.InspectImage(t.Context(), tag)
			if made := err == nil; made != (tt.wantErr == "") || made && img.Labels["extras"] != "g++ tree" {
				t.Errorf("got image %+v, error %v", img, err)
			}
		})
	}
}

func TestAddLayerKeepsTheSettings(t *testing.T) {
	for name, changes := range map[string][]string{
		"as Berth builds it": {`CMD ["bash"]`, "ENV A=b"},
		"as a user might":    {`ENTRYPOINT ["sleep"]`, `CMD ["1"]`, "USER 1000", "WORKDIR /bin"},
	} {
		t.Run(name, func(t *testing.T) {
			client := imagetest.Connect(t)
			tag := imagetest.Tag(t, client)
			args := []string{"import", "--change", "LABEL kept=yes"}
			for _, change := range changes {
				args = append(args, "--change", change)
			}
			load := exec.CommandContext(t.Context(), "docker", append(args, "-", tag)...)
			load.Stdin = bytes.NewReader(imagetest.Rootfs(t))
			expect.NoError(t, load.Run())
			settings := func() string {
				const format = "{{with .Config}}{{.Entrypoint}} {{.Cmd}} {{.User}} {{.WorkingDir}} {{.Env}} {{.Labels.kept}}{{end}}"
				out, err := exec.CommandContext(t.Context(), "docker", "inspect", "--format", format, tag).Output()
				expect.NoError(t, err)
				return string(out)
			}
			before := settings()

			expect.NoError(t, client.AddLayer(t.Context(), docker.ImageLayer{
				Tag: tag, Container: tag, Files: strings.NewReader(""), Output: io.Discard,
				Command: []string{"/bin/sh", "-c", "echo new >/file"},
			}))
			after := settings()
			if after != before {
				t.Errorf("the settings went from %q to %q", before, after)
			}
			files, err := client.ReadImageFiles(t.Context(), tag, tag, "/file", "/absent")
			expect.NoError(t, err)
			if len(files) != 1 || files["/file"] != "new\n" {
				t.Errorf("the image has %q", files)
			}
		})
	}
}
