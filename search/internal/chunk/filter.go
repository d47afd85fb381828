package chunk

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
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

const (
	// commentStart leaves out a marker that is quoted, or shown as an example.
	commentStart = `(?im)^[ \t]*(?:"""|<!--|[/*#;%!-]*)[ *=!-]*`
	// subject is how a comment starts that speaks of its own file.
	subject = `(?:(?:warning|note|do not (?:edit|modify)(?: this file)?)\W+)?` +
		`(?:(?:this (?:\w+ )?)?(?:file|code) (?:is |was |has been )?|this is an? |it is )?`
	byMachine = `(?:auto[- ]?|automatically |machine[- ])`
)

var (
	// generatedMark matches a comment that by itself marks a file as generated.
	generatedMark = lazy(commentStart + `(?:<auto-?generated\b|A Bison parser, made by|` + subject +
		`(?:` + byMachine + `?@generated\b|` + byMachine + `generated(?: (?:by|from|with|using)\b|(?: file| code)?\W*$)))`)
	// generatedClaim counts only together with editWarning, because scaffolding
	// tools write it in files that are then maintained by hand.
	generatedClaim = lazy(commentStart + subject + byMachine + `?generated\b`)
	editWarning    = lazy(`(?i)\b(?:do not|don't) (?:\w+ )?(?:edit|modify)|will be (?:lost|overwritten)`)
	// wrapped is a line break in the middle of a comment's sentence.
	wrapped = lazy(`([a-z,])\n[ \t]*[/*#;%-]* *([a-z])`)
)

// generated reports whether the comments that open a file say that a program
// wrote it. A marker further down, as in a generator's source, does not count.
func generated(f *file, ext string) bool {
	head := openingComments(f, ext)
	if lower := strings.ToLower(head); !strings.Contains(lower, "generated") && !strings.Contains(lower, "bison") {
		return false // nearly every file skips the regular expressions
	}
	head = wrapped().ReplaceAllString(head, "$1 $2")
	return generatedMark().MatchString(head) || generatedClaim().MatchString(head) && editWarning().MatchString(head)
}

// blockComments are the pairs that open and close a comment of many lines.
var blockComments = [][2]string{{"/*", "*/"}, {"<!--", "-->"}, {`"""`, `"""`}, {"<?", "\n"}}

// openingComments returns the comments before a file's first line of code or prose.
func openingComments(f *file, ext string) string {
	head := clip(f.text, MaxText)
	for rest := head; ; {
		rest = strings.TrimSpace(rest)
		i := slices.IndexFunc(blockComments, func(pair [2]string) bool { return strings.HasPrefix(rest, pair[0]) })
		switch {
		case i >= 0:
			_, rest, _ = strings.Cut(rest[len(blockComments[i][0]):], blockComments[i][1])
		case !isMarkdown(ext) && hasAnyPrefix(rest, "//", "#", "--", ";", "%"):
			_, rest, _ = strings.Cut(rest, "\n")
		default:
			return strings.TrimSuffix(strings.TrimSpace(head), rest)
		}
	}
}

const (
	minRun     = 32  // a shorter word is not taken for data
	minEncoded = 512 // a few digests do not make a file data
)

// encoded reports whether a file is mostly base64 or hex. It weighs only what
// would be indexed, which is the first MaxText bytes of a line.
func encoded(f *file, ext string) bool {
	// These formats are hand-written, so the text around their tables and images
	// is worth indexing.
	written := isMarkdown(ext) || languageOf(ext) != nil || ext == ".ipynb"
	var data, total int
	for i := range f.lines() {
		line := strings.TrimSpace(f.line(i))
		if written && len(line) > MaxText {
			continue
		}
		line = line[:min(len(line), MaxText)]
		data, total = data+encodedBytes(line), total+len(line)
	}
	if written {
		return data >= minEncoded && data*10 > total*9
	}
	return data >= minEncoded && data*3 > total*2
}

// encodedBytes returns how much of a line is base64 or hex.
func encodedBytes(line string) (n int) {
	if len(line) < minRun {
		return 0
	}
	if strings.Trim(line, "0123456789abcdefABCDEFx,: ") == "" && strings.ContainsAny(line, "abcdefABCDEFx") && strings.ContainsAny(line, "0123456789") {
		return len(line) // a dump, or a table of bytes
	}
	for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return classOf(r) == outside }) {
		if len(word) >= minRun && scrambled(word) {
			n += len(word)
		}
	}
	return n
}

// scrambled reports whether a word has digits, and changes between them and the
// two cases more often than names and paths do.
func scrambled(word string) bool {
	var digits, changes int
	last := outside
	for _, r := range word {
		c := classOf(r)
		if c == digit {
			digits++
		}
		if c != last && c != sign {
			changes, last = changes+1, c
		}
	}
	return digits*20 >= len(word) && changes*3 >= len(word)
}

// A class is a character's part in the alphabets of base64.
type class int

const (
	outside class = iota
	digit
	lower
	upper
	sign
)

func classOf(r rune) class {
	switch {
	case '0' <= r && r <= '9':
		return digit
	case 'a' <= r && r <= 'z':
		return lower
	case 'A' <= r && r <= 'Z':
		return upper
	case r == '+', r == '/', r == '-', r == '_':
		return sign
	}
	return outside
}

// lazy compiles an expression at its first use. Every process of the runner
// initialises this package, and few of them search.
func lazy(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
