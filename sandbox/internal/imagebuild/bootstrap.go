package imagebuild

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/images"
	"github.com/berth/berth/sandbox/internal/docker"
)

// basePackages are enough to run apt. A pattern that matches nothing is no
// error, which suits usr-is-merged: only some releases have it, and there it
// keeps a conversion tool out.
var basePackages = []string{"?essential", "?exact-name(usr-is-merged)", "mawk", "apt"}

// bootstrap makes the image with no base. The host only downloads and unpacks;
// the packages' own scripts run in a container.
func (b *builder) bootstrap(ctx context.Context, sources []source, r recipe) (err error) {
	leftovers, _ := fs.Glob(os.DirFS(os.TempDir()), b.scratch+"-*") // The pattern is valid.
	for _, name := range leftovers {
		_ = os.RemoveAll(filepath.Join(os.TempDir(), name)) // It may be another user's.
	}
	dir, err := os.MkdirTemp("", b.scratch+"-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	base, all, err := b.fetch(ctx, dir, sources, r.packages)
	if err != nil {
		return err
	}

	b.sayf("Unpacking the base system")
	killed, err := b.client.InspectImage(ctx, b.scratch)
	if err != nil && !errors.Is(err, docker.ErrNoImage) {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		err = errors.Join(err, b.client.RemoveImage(ctx, b.scratch))
		if killed.ID != "" {
			b.retire(ctx, killed.ID)
		}
	}()
	if err := b.importRootfs(ctx, base, all); err != nil {
		return err
	}

	b.sayf("Installing %d packages", len(all))
	unpacked, setUp := b.counter("Unpacking ", "unpacked", len(all)), b.counter("Setting up ", "set up", len(all))
	log := &toolLog{onLine: func(line string) { unpacked(line); setUp(line) }}
	return log.explain("install the packages", b.client.DeriveImage(ctx, docker.ImageDerivation{
		From:      b.scratch,
		Tag:       b.Tag,
		Container: b.scratch,
		Command:   []string{"/bin/sh", "-c", images.BootstrapScript()},
		Output:    log,
		Config: docker.ImageConfig{
			Env:    map[string]string{"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"},
			Labels: r.labels,
			Cmd:    "bash",
		},
	}))
}

// fetch downloads into dir, and returns the files of the base packages and of
// all packages.
func (b *builder) fetch(ctx context.Context, dir string, sources []source, packages []string) (base, all []string, err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, nil, err
	}
	apt, err := newApt(dir, sources)
	if err != nil {
		return nil, nil, fmt.Errorf("set up apt: %w", err)
	}
	b.sayf("Fetching package lists from this host's Debian sources")
	complaints, err := apt.update(ctx)
	if err != nil {
		return nil, nil, err
	}
	if complaints != "" {
		b.sayf("Going on without the sources that failed:%s", complaints)
	}
	packages = slices.Concat(basePackages, packages)
	total, err := apt.count(ctx, packages)
	if err != nil {
		return nil, nil, err
	}
	b.sayf("Downloading %d packages", total)
	onLine := b.counter("Get:", "downloaded", total)
	if base, err = apt.download(ctx, basePackages, onLine); err != nil {
		return nil, nil, err
	}
	all, err = apt.download(ctx, packages, onLine)
	return base, all, err
}

// importRootfs streams the unpacked base system into the scratch image.
func (b *builder) importRootfs(ctx context.Context, base, all []string) error {
	pr, pw := io.Pipe()
	var writer errgroup.Group
	writer.Go(func() error {
		err := writeRootfs(ctx, pw, base, all)
		pw.CloseWithError(err)
		return err
	})
	importErr := b.client.ImportImage(ctx, b.scratch, pr, docker.ImageConfig{})
	_ = pr.Close() // It can't fail.
	if err := writer.Wait(); err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return importErr
}
