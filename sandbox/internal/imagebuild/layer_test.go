package imagebuild

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/images"
	"github.com/berth/berth/sandbox/internal/docker"
	"github.com/berth/berth/sandbox/internal/imagebuild/imagetest"
)

// buildAndCheck builds an image, and checks which packages it has besides the
// usual ones, in the order in which they were installed.
func buildAndCheck(t *testing.T, client *docker.Client, opts Options, want ...string) docker.Image {
	t.Helper()
	must(t, Build(t.Context(), client, opts))
	files, err := client.ReadImageFiles(t.Context(), opts.Tag, opts.Tag, "/installed")
	must(t, err)
	got := strings.Fields(files["/installed"])
	if !slices.Equal(got, append(images.Packages(), want...)) {
		t.Errorf("installed %q, want the usual packages and %q", got, want)
	}
	img, err := client.InspectImage(t.Context(), opts.Tag)
	must(t, err)
	return img
}

func TestPackagesAddALayer(t *testing.T) {
	t.Parallel()
	client := imagetest.Connect(t)
	opts := Options{Method: methodAuto, Base: imagetest.Base(t, client), Tag: imagetest.Tag(t, client)}

	opts.Packages = []string{"tree"}
	first := buildAndCheck(t, client, opts, "tree")
	opts.Packages = []string{"g++"}
	second := buildAndCheck(t, client, opts, "tree", "g++")
	if !slices.Equal(second.Layers[:len(second.Layers)-1], first.Layers) {
		t.Errorf("the layers went from %q to %q, want one more", first.Layers, second.Layers)
	}

	opts.Packages = []string{"unknown"}
	checkError(t, Build(t.Context(), client, opts), "E: Unable to locate package unknown")
	now, err := client.InspectImage(t.Context(), opts.Tag)
	if err != nil || now.ID != second.ID {
		t.Errorf("after a failure the tag names %q (%v), want %q", now.ID, err, second.ID)
	}

	opts.Packages = nil
	buildAndCheck(t, client, opts, "g++", "tree")
	for _, replaced := range []docker.Image{first, second} {
		_, err := client.InspectImage(t.Context(), replaced.ID)
		if !errors.Is(err, docker.ErrNoImage) {
			t.Errorf("a replaced image is still there: %v", err)
		}
	}
}

func TestAnotherBaseStartsOver(t *testing.T) {
	t.Parallel()
	client := imagetest.Connect(t)
	one, other := imagetest.Base(t, client), imagetest.Base(t, client)
	opts := Options{Method: methodDockerfile, Tag: imagetest.Tag(t, client)}

	opts.Base, opts.Packages = one, []string{"tree"}
	buildAndCheck(t, client, opts, "tree")
	opts.Base, opts.Packages = other, []string{"g++"}
	buildAndCheck(t, client, opts, "g++", "tree")
}
