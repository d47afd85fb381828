package sandbox_test

import (
	"strings"
	"testing"

	"github.com/berth/berth/sandbox"
	"github.com/berth/berth/sandbox/internal/imagebuild/imagetest"
)

func TestBuildImage(t *testing.T) {
	client := imagetest.Connect(t)
	t.Setenv("BERTH_IMAGE_METHOD", "dockerfile")
	t.Setenv("BERTH_IMAGE_BASE", imagetest.Base(t, client))
	tag := imagetest.Tag(t, client)

	for _, tt := range []struct {
		opts sandbox.ImageOptions
		want string
	}{
		{sandbox.ImageOptions{Tag: tag, Method: "magic"}, `unknown image method "magic"`},
		{sandbox.ImageOptions{Tag: tag, Base: "a b"}, `base image: "a b" is not an image name`},
		{sandbox.ImageOptions{Tag: tag, Packages: []string{"--force"}}, `"--force" is not a Debian package name`},
		{sandbox.ImageOptions{Tag: "My Image"}, `"My Image" is not an image name`},
		{sandbox.ImageOptions{Tag: tag + "@sha256:" + strings.Repeat("0", 64)}, "not a digest"},
	} {
		if err := sandbox.BuildImage(t.Context(), tt.opts); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%+v: got error %v, want %q", tt.opts, err, tt.want)
		}
	}

	var progress strings.Builder
	if err := sandbox.BuildImage(t.Context(), sandbox.ImageOptions{Tag: tag, Progress: &progress}); err != nil {
		t.Fatal(err)
	}
	if ok, err := client.HasImage(t.Context(), tag); !ok || !strings.Contains(progress.String(), "Built image "+tag) {
		t.Errorf("image exists: %t (%v); progress:\n%s", ok, err, &progress)
	}
}
