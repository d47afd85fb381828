package chunk

import (
	"path"
	"slices"
	"strings"
)

// maxFile is the size of the largest file that is indexed.
const maxFile = 2 << 20

var (
	unwantedExtensions = strings.Fields(`
		.png .jpg .jpeg .gif .bmp .ico .icns .webp .avif .heic .tif .tiff .psd .svg
		.mp3 .mp4 .m4a .mov .avi .mkv .webm .wav .ogg .flac .ttf .otf .woff .woff2 .eot
		.pdf .docx .xlsx .pptx .zip .tar .gz .tgz .bz2 .xz .zst .7z .rar .jar .war .whl
		.exe .dll .so .dylib .a .o .syso .class .pyc .wasm .rlib
		.sqlite .sqlite3 .parquet .npy .npz .pkl .onnx .safetensors .lock .lockb`)
	unwantedSuffixes = strings.Fields(`
		.min.js .min.mjs .min.cjs .min.css .js.map .mjs.map .cjs.map .ts.map .css.map
		.pb.go .pb.cc .pb.h _pb2.py _pb2.pyi _pb2_grpc.py`)
	unwantedNames = strings.Fields(`
		go.sum go.work.sum package-lock.json npm-shrinkwrap.json pnpm-lock.yaml
		packages.lock.json package.resolved gradle.lockfile .terraform.lock.hcl`)

	// credentials would be sent to the embedding service without anyone asking for them.
	credentials = strings.Fields(`
		.env .envrc .netrc .npmrc .pypirc .pgpass .git-credentials .aws/credentials .docker/config.json .kube/config
		.tfstate .tfstate.backup .tfvars .tfvars.json .pem .key .p12 .pfx id_rsa id_ecdsa id_ed25519`)
	// envTemplates end the names of the .env.* files that hold no real values.
	envTemplates = strings.Fields(`.example .sample .template`)
)

// Wanted reports whether a file is worth reading, by its path and size alone.
// Empty and huge files, lock files, media, archives, build products and the usual
// files of credentials are not.
func Wanted(name string, size int64) bool {
	whole := strings.ToLower(name)
	name = path.Base(whole)
	return size > 0 && size <= maxFile &&
		!slices.Contains(unwantedExtensions, path.Ext(name)) &&
		!slices.Contains(unwantedNames, name) &&
		!endsInAny(name, unwantedSuffixes) &&
		!endsInAny(whole, credentials) &&
		(!strings.HasPrefix(name, ".env.") || endsInAny(name, envTemplates))
}

func endsInAny(name string, suffixes []string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// minified reports whether most of a file is long lines of packed code or
// data. Prose and encoded strings make long lines too, but not packed ones.
func minified(f *file, ext string) bool {
	const longLine = 400
	switch ext {
	case ".js", ".mjs", ".cjs":
	default:
		if isMarkdown(ext) || languageOf(ext) != nil {
			return false // nobody minifies these, so long lines are tables in real source
		}
	}
	total := 0
	for i := range f.lines() {
		if line := f.line(i); len(line) > longLine && packed(line) {
			total += len(line)
		}
	}
	return total > len(f.text)/2
}

// packed reports whether a line has much punctuation and few spaces.
func packed(line string) bool {
	var spaces, marks int
	for i := range len(line) {
		switch line[i] {
		case ' ':
			spaces++
		case ';', ',', ':', '=', '{', '}', '(', ')', '<', '>':
			marks++
		}
	}
	return marks*25 > len(line) && spaces*12 < len(line)
}
