package imagebuild

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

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

	b.progressf("Unpacking the base system")
	killed, err := b.client.InspectImage(ctx, b.scratch)
	if err != nil && !errors.Is(err, docker.ErrNoImage) {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		err = errors.Join(err, b.client.RemoveImage(ctx, b.scratch))
		if killed.ID != "" {
			b.removeReplaced(ctx, killed.ID)
		}
	}()
	if err := b.importRootfs(ctx, base, all); err != nil {
		return err
	}

	b.progressf("Installing %d packages", len(all))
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
	b.progressf("Downloading %d packages", total)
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
	b.progressf("Fetching package lists from this host's Debian sources")
	complaints, err := a.update(ctx)
	if err != nil {
		return apt{}, err
	}
	if complaints != "" {
		b.progressf("Going on without the sources that failed:%s", complaints)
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

// usrAliases are the folders that a merged /usr replaces with links.
var usrAliases = []string{"bin", "sbin", "lib", "lib32", "lib64", "libx32"}

// A rootfs writes the archive of a root file system with a merged /usr. Files
// go from packages straight to the archive, so owners and modes need no
// privileges to survive.
type rootfs struct {
	tw      *tar.Writer
	written map[string]bool
}

// writeRootfs writes what images.BootstrapScript expects: the base packages
// unpacked, and all the packages under /bootstrap.
func writeRootfs(ctx context.Context, w io.Writer, base, all []string) error {
	r := rootfs{tw: tar.NewWriter(w), written: map[string]bool{}}
	for _, deb := range all {
		folder := "bootstrap/rest"
		if slices.Contains(base, deb) {
			folder = "bootstrap/base"
			if err := r.unpack(ctx, deb); err != nil {
				return err
			}
		}
		if err := r.copyFile(folder, deb); err != nil {
			return err
		}
	}
	return r.tw.Close()
}

func (r rootfs) unpack(ctx context.Context, deb string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var log toolLog
	cmd := hostCommand(ctx, "dpkg-deb", "--fsys-tarfile", deb)
	cmd.Stderr = &log
	files, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		if err = r.merge(files); err != nil {
			cancel()
		}
		err = errors.Join(err, cmd.Wait())
	}
	return log.explain("unpack "+filepath.Base(deb), err)
}

// merge adds the entries of an archive, and reads it to its end.
func (r rootfs) merge(archive io.Reader) error {
	for tr := tar.NewReader(archive); ; {
		h, err := tr.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, archive)
			return err
		}
		if err != nil {
			return err
		}
		var alias string
		h.Name, alias = mergedPath(h.Name)
		if alias != "" {
			link := &tar.Header{Typeflag: tar.TypeSymlink, Name: alias, Linkname: "usr/" + alias, Mode: 0o777}
			if err := r.add(link, strings.NewReader("")); err != nil {
				return err
			}
		}
		if h.Name == "." || h.Typeflag == tar.TypeSymlink && h.Name == "usr/"+alias {
			continue // Newer releases ship the links themselves.
		}
		if h.Typeflag == tar.TypeLink {
			h.Linkname, _ = mergedPath(h.Linkname)
		}
		h.Format = tar.FormatUnknown // The new name may not fit the old format.
		if err := r.add(h, tr); err != nil {
			return err
		}
	}
}

// mergedPath returns where a path lies once /usr is merged, and the alias it
// went through, if any.
func mergedPath(name string) (merged, alias string) {
	name = path.Clean(name)
	if top, _, _ := strings.Cut(name, "/"); slices.Contains(usrAliases, top) {
		return "usr/" + name, top
	}
	return name, ""
}

func (r rootfs) copyFile(folder, file string) error {
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return r.add(&tar.Header{Name: path.Join(folder, info.Name()), Mode: 0o644, Size: info.Size()}, f)
}

// add writes an entry unless its name is taken: packages share folders, and
// Docker refuses an archive that repeats a name.
func (r rootfs) add(h *tar.Header, content io.Reader) error {
	if r.written[h.Name] {
		return nil
	}
	r.written[h.Name] = true
	if err := r.tw.WriteHeader(h); err != nil {
		return err
	}
	_, err := io.Copy(r.tw, content)
	return err
}
