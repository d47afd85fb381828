package toolchain

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Image returns the name and the files of the image to mount the view on. It
// holds only a few links, so Docker imports it in a moment. Equal images have
// equal names.
func (v *View) Image() (name string, archive []byte) {
	links := map[string]string{"/var/tmp": "/tmp"}
	maps.Copy(links, v.RootLinks)

	// Writing these headers to memory can't fail.
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	_ = w.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "var/", Mode: 0o755})
	for _, path := range slices.Sorted(maps.Keys(links)) {
		_ = w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: strings.TrimPrefix(path, "/"), Linkname: links[path], Mode: 0o777})
	}
	_ = w.Close()
	return fmt.Sprintf("berth-host:%.6x", sha256.Sum256(files.Bytes())), files.Bytes()
}
