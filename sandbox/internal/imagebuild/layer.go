package imagebuild

import (
	"archive/tar"
	"context"
	_ "embed" // The script that installs a layer is embedded in the program.
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth/berth/sandbox/internal/docker"
)

// The files of an image that say what a layer must fit.
const (
	statusFile  = "/var/lib/dpkg/status"
	releaseFile = "/usr/lib/os-release"

	// bootstrapFile is written by images.BootstrapScript, and by no Dockerfile.
	bootstrapFile = "/etc/dpkg/dpkg.cfg.d/berth"
)

// layerFolder is where layerScript finds the packages.
const layerFolder = "berth-packages"

//go:embed layer.sh
var layerScript string

// errStartOver reports that an image can't be extended as the options ask.
var errStartOver = errors.New("starting over")

// extend installs packages as a new layer of old, which is the image at the
// tag. The method "auto" means the one that built old, as it has worked before.
func (b *builder) extend(ctx context.Context, old docker.Image, r recipe) error {
	err := b.checkBase(ctx, old)
	if err != nil {
		return err
	}
	b.progressf("Adding %s to image %s", strings.Join(r.packages, ", "), b.Tag)
	files, err := b.client.ReadImageFiles(ctx, old.ID, b.scratch, statusFile, releaseFile, bootstrapFile)
	if err != nil {
		return err
	}
	_, bootstrapped := files[bootstrapFile]
	if b.Method == methodDockerfile || b.Method == methodAuto && !bootstrapped {
		return b.runDockerfile(ctx, b.Tag, r)
	}

	sources, err := hostSources(b.root)
	if err != nil {
		return fmt.Errorf("%w, as %w", errStartOver, err)
	}
	hostRelease, err := os.ReadFile(filepath.Join(b.root, "etc/os-release"))
	if err != nil {
		return err
	}
	if releaseField(string(hostRelease), "VERSION_CODENAME") != releaseField(files[releaseFile], "VERSION_CODENAME") {
		return fmt.Errorf("%w, as the image and this host are different releases", errStartOver)
	}
	return b.inTempDir(func(dir string) error {
		apt, err := b.updatedApt(ctx, dir, sources, files[statusFile])
		if err != nil {
			return err
		}
		return b.addDebs(ctx, apt, r)
	})
}

// addDebs has the host download what the image lacks, and a container install it.
func (b *builder) addDebs(ctx context.Context, apt apt, r recipe) error {
	debs, err := apt.download(ctx, r.packages, b.counter("Get:", "downloaded", 0))
	if err != nil {
		return err
	}
	b.progressf("Installing the packages that the image lacks: %d", len(debs))
	log := b.installLog(len(debs))
	write := func(w io.Writer) error { return writeDebs(w, debs) }
	return stream(write, func(archive io.Reader) error {
		return log.explain("install the packages", b.client.AddLayer(ctx, docker.ImageLayer{
			Tag:       b.Tag,
			Container: b.scratch,
			Files:     archive,
			Command:   []string{"/bin/sh", "-c", layerScript},
			Labels:    r.labels,
			Output:    log,
		}))
	})
}

// writeDebs writes the archive that layerScript expects.
func writeDebs(w io.Writer, debs []string) error {
	r := rootfs{tw: tar.NewWriter(w), written: map[string]bool{}}
	for _, deb := range debs {
		err := r.copyFile(layerFolder, deb)
		if err != nil {
			return err
		}
	}
	return r.tw.Close()
}

// checkBase returns [errStartOver] if a base was chosen that old is not built on.
func (b *builder) checkBase(ctx context.Context, old docker.Image) error {
	if !b.baseChosen || b.Method == methodBootstrap {
		return nil
	}
	base, err := b.client.InspectImage(ctx, b.Base)
	if err != nil && !errors.Is(err, docker.ErrNoImage) {
		return err
	}
	n := len(base.Layers)
	if n == 0 || n > len(old.Layers) || !slices.Equal(base.Layers, old.Layers[:n]) {
		return fmt.Errorf("%w, as the image is not built on %s", errStartOver, b.Base)
	}
	return nil
}
