package chunk

import (
	"slices"
	"strings"
)

const (
	// commentStart leaves out a marker that is quoted, or shown as an example.
	commentStart = `(?im)^[ \t]*(?:"""|<!--|[/*#;%!-]*)[ *=!-]*`
	// subject is how a comment starts that speaks of its own file.
	subject = `(?:(?:warning|note|do not (?:edit|modify)(?: this file)?)\W+)?` +
		`(?:(?:this (?:\w+ )?)?(?:file|code) (?:is |was |has been )?|this is an? |it is )?`
	byMachine = `(?:auto[- ]?|automatically |machine[- ])`
)

var (
	// generatedMark is enough alone.
	generatedMark = lazy(commentStart + `(?:<auto-?generated\b|A Bison parser, made by|` + subject +
		`(?:` + byMachine + `?@generated\b|` + byMachine + `generated(?: (?:by|from|with|using)\b|(?: file| code)?\W*$)))`)
	// generatedClaim needs editWarning too: scaffolds make it, and are then kept by hand.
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
		return false // spares nearly every file the expressions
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
