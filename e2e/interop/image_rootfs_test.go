//go:build interop

package interop

import (
	"archive/tar"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/expect"
)

// An imageRootfs is the files of a stand-in image, which are this host's.
type imageRootfs struct {
	t     *testing.T
	files map[string]string // the path on the host, by the path in the image
	links map[string]string // the target, by the path in the image
}

// imageBulk matches what a toolchain doesn't need in order to build, which
// would only make its image slow to push and pull.
var imageBulk = regexp.MustCompile(`(^|/)(testdata|test|docs|man|jmods|legal|__pycache__|site-packages|config-3[^/]*)$|^src/cmd$|_test\.go$|\.a$|(^|/)src\.zip$`)

// imageNewRootfs returns a file system with bash and a few other programs.
func imageNewRootfs(t *testing.T) *imageRootfs {
	t.Helper()
	r := &imageRootfs{t: t, files: map[string]string{}, links: map[string]string{"/bin": "usr/bin"}}
	for name := range strings.FieldsSeq("bash sh basename cat dirname env expr grep ln ls mkdir readlink rm sed tee tr uname") {
		r.add(imageProgram(t, name), "/usr/bin/"+name)
	}
	return r
}

// imageProgram returns the file that a name on the host's PATH leads to.
func imageProgram(t *testing.T, name string) string {
	t.Helper()
	found, err := exec.LookPath(name)
	expect.NoError(t, err)
	resolved, err := filepath.EvalSymlinks(found)
	expect.NoError(t, err)
	return resolved
}

// add puts a file or a tree of the host at a path. Links to files become files.
func (r *imageRootfs) add(from, to string) {
	r.t.Helper()
	from, err := filepath.EvalSymlinks(from)
	expect.NoError(r.t, err)
	expect.NoError(r.t, filepath.WalkDir(from, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name := strings.TrimPrefix(file[len(from):], "/")
		bulk := imageBulk.MatchString(name)
		if bulk && entry.IsDir() {
			return fs.SkipDir
		}
		info, _ := os.Stat(file) // A dangling link is left out.
		if !bulk && info != nil && info.Mode().IsRegular() {
			r.files[path.Join(to, name)] = file
		}
		return nil
	}))
}

// addLibraries adds the shared libraries that the files need, at their host paths.
func (r *imageRootfs) addLibraries() {
	r.t.Helper()
	var programs []string
	added := map[string]bool{}
	for name, file := range r.files {
		if strings.Contains(name, "/bin/") || strings.Contains(path.Base(name), ".so") {
			programs, added[file] = append(programs, file), true
		}
	}
	out, _ := exec.Command("ldd", programs...).Output() // It fails if any is a script.
	for _, match := range regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(string(out), -1) {
		library := filepath.Clean(match[1])
		if !added[library] {
			r.files[library] = library
		}
	}
}

// load imports the files into Docker as an image with some variables.
func (r *imageRootfs) load(name string, env ...string) {
	r.t.Helper()
	r.addLibraries()
	args := []string{"import", "--change", "ENV PATH=" + imagePath}
	for _, variable := range env {
		args = append(args, "--change", "ENV "+variable)
	}
	cmd := exec.CommandContext(r.t.Context(), "docker", append(args, "-", name)...)
	cmd.Stderr = r.t.Output()
	stdin, err := cmd.StdinPipe()
	expect.NoError(r.t, err)
	imageRemoveLater(r.t, name)
	expect.NoError(r.t, cmd.Start())
	r.write(stdin)
	expect.NoError(r.t, stdin.Close())
	expect.NoError(r.t, cmd.Wait())
}

// imagePath is the PATH of an image that sets none.
const imagePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func (r *imageRootfs) write(w io.Writer) {
	r.t.Helper()
	archive := tar.NewWriter(w)
	expect.NoError(r.t, archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "tmp", Mode: 0o1777}))
	for _, name := range slices.Sorted(maps.Keys(r.files)) {
		content, err := os.ReadFile(r.files[name])
		expect.NoError(r.t, err)
		expect.NoError(r.t, archive.WriteHeader(&tar.Header{Name: name[1:], Mode: 0o755, Size: int64(len(content))}))
		_, err = archive.Write(content)
		expect.NoError(r.t, err)
	}
	for name, target := range r.links {
		expect.NoError(r.t, archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name[1:], Linkname: target}))
	}
	expect.NoError(r.t, archive.Close())
}
