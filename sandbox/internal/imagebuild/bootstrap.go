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
// the packages' own scripts run in a container. Its downloads go in dir.
func (b *builder) bootstrap(ctx context.Context, dir string, sources []source, r recipe) (err error) {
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
	log := b.installLog(len(all))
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
	apt, err := b.updatedApt(ctx, dir, sources, "")
	if err != nil {
		return nil, nil, err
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

// inTempDir calls f with the absolute path of a folder that lasts for the call.
// It first removes the folders that killed builds of the tag left.
func (b *builder) inTempDir(f func(dir string) error) error {
	temp, err := filepath.Abs(os.TempDir())
	if err != nil {
		return err
	}
	leftovers, _ := fs.Glob(os.DirFS(temp), b.scratch+"-*") // The pattern is valid.
	for _, name := range leftovers {
		_ = os.RemoveAll(filepath.Join(temp, name)) // It may be another user's.
	}
	dir, err := os.MkdirTemp(temp, b.scratch+"-")
	if err != nil {
		return err
	}
	return errors.Join(f(dir), os.RemoveAll(dir))
}

// updatedApt returns an apt in dir that has fetched the package lists.
func (b *builder) updatedApt(ctx context.Context, dir string, sources []source, status string) (apt, error) {
	a, err := newApt(dir, sources, status)
	if err != nil {
		return apt{}, fmt.Errorf("set up apt: %w", err)
	}
	b.sayf("Fetching package lists from this host's Debian sources")
	complaints, err := a.update(ctx)
	if err != nil {
		return apt{}, err
	}
	if complaints != "" {
		b.sayf("Going on without the sources that failed:%s", complaints)
	}
	return a, nil
}

// importRootfs streams the unpacked base system into the scratch image.
func (b *builder) importRootfs(ctx context.Context, base, all []string) error {
	write := func(w io.Writer) error { return writeRootfs(ctx, w, base, all) }
	return stream(write, func(archive io.Reader) error {
		return b.client.ImportImage(ctx, b.scratch, archive, docker.ImageConfig{})
	})
}

// stream runs write and read at the two ends of a pipe. It returns the error of
// the one that failed first.
func stream(write func(io.Writer) error, read func(io.Reader) error) error {
	pr, pw := io.Pipe()
	var writer errgroup.Group
	writer.Go(func() error {
		err := write(pw)
		pw.CloseWithError(err)
		return err
	})
	readErr := read(pr)
	_ = pr.Close() // It can't fail.
	err := writer.Wait()
	if err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return readErr
}
