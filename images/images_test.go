package images_test

import (
	"slices"
	"testing"

	"github.com/berth/berth/images"
)

func TestPackages(t *testing.T) {
	got := images.Packages()
	for _, name := range []string{"bash", "git", "ripgrep", "curl", "python-is-python3", "python3-ipykernel"} {
		if !slices.Contains(got, name) {
			t.Errorf("%s is not among %q", name, got)
		}
	}
	if slices.Contains(got, "#") {
		t.Errorf("a comment is among %q", got)
	}
}
