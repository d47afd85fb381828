package imagebuild

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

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
