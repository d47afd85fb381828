// Package images owns the recipe of the sandbox image: the packages it holds,
// and the two ways to install them.
package images

import (
	_ "embed" // The recipe travels inside the program.
	"strings"
)

var (
	//go:embed packages.txt
	packages string
	//go:embed Dockerfile
	dockerfile string
	//go:embed bootstrap.sh
	bootstrap string
)

// Packages returns the names of the Debian packages in every sandbox image.
func Packages() []string {
	var names []string
	for line := range strings.Lines(packages) {
		line, _, _ = strings.Cut(line, "#")
		names = append(names, strings.Fields(line)...)
	}
	return names
}

// Dockerfile returns a Dockerfile that needs no other file. It installs the
// build argument PACKAGES, names separated by spaces, on the image BASE.
func Dockerfile() string { return dockerfile }

// BootstrapScript returns the shell script that makes an image without a base.
// It expects a root made of the unpacked /bootstrap/base/*.deb (the essential
// packages, mawk and apt), installs those and /bootstrap/rest/*.deb with no
// network, and removes /bootstrap.
func BootstrapScript() string { return bootstrap }
