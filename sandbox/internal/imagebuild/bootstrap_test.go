package imagebuild

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
)

func TestMergeMovesFilesUnderUsr(t *testing.T) {
	var out bytes.Buffer
	r := rootfs{tw: tar.NewWriter(&out), written: map[string]bool{}}
	for _, deb := range [][]tar.Header{
		{{Name: "./"}, {Name: "./bin/"}, {Name: "./bin/su", Mode: 0o4755, Gid: 42}, {Name: "./binary"}},
		{{Name: "./bin/"}, {Name: "./bin/us", Typeflag: tar.TypeLink, Linkname: "./bin/su"}},
		{{Name: "./lib", Typeflag: tar.TypeSymlink, Linkname: "usr/lib"}, {Name: "./usr/lib/"}},
	} {
		var in bytes.Buffer
		tw := tar.NewWriter(&in)
		for _, h := range deb {
			must(t, tw.WriteHeader(&h))
		}
		must(t, tw.Close())
		must(t, r.merge(&in))
	}
	must(t, r.tw.Close())

	var got []string
	for tr := tar.NewReader(&out); ; {
		h, err := tr.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		got = append(got, fmt.Sprintf("%s>%s %o %d", h.Name, h.Linkname, h.Mode, h.Gid))
	}
	want := []string{
		"bin>usr/bin 777 0", "usr/bin> 0 0", "usr/bin/su> 4755 42", "binary> 0 0",
		"usr/bin/us>usr/bin/su 0 0", "lib>usr/lib 777 0", "usr/lib> 0 0",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
