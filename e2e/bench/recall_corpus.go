package main

import (
	"bytes"
	"go/ast"
	"go/parser"
	"go/token"
	"regexp"
	"strings"
)

// A doc comment makes a question if it has this many words, without its function's name.
const minQuestion, maxQuestion = 5, 200

// generatedMark is the one comment that stays, since search goes by it.
const generatedMark = "// Code generated "

var notAskedAbout = regexp.MustCompile(`(^|/)(testdata|vendor|[._][^/]*)/|_test\.go$`)

// A question is a function's doc comment, as it is and without the function's name.
type question struct {
	wordings [2]string
	answer   span // in the copy without comments
}

// stripComments returns a Go file without its comments, and the questions that
// they make. It returns nil for any other file.
func stripComments(path string, data []byte) (bare []byte, questions []question) {
	if !strings.HasSuffix(path, ".go") {
		return nil, nil
	}
	files := token.NewFileSet()
	before, err := parser.ParseFile(files, path, data, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil || bytes.ContainsRune(data, '\r') { // which would make a comment's end inexact
		return nil, nil
	}
	bare = without(before.Comments, data, files.File(before.FileStart))
	after, err := parser.ParseFile(files, path, bare, parser.SkipObjectResolution)
	if err != nil {
		return nil, nil
	}
	if ast.IsGenerated(before) || notAskedAbout.MatchString(path) {
		return bare, nil
	}
	for i, decl := range before.Decls {
		f, ok := decl.(*ast.FuncDecl)
		if !ok || f.Doc == nil || f.Body == nil {
			continue
		}
		doc := strings.Join(strings.Fields(f.Doc.Text()), " ")
		nameless := strings.Fields(regexp.MustCompile(`(?i)\b`+regexp.QuoteMeta(f.Name.Name)+`\b`).ReplaceAllString(doc, ""))
		if len(nameless) >= minQuestion && len(nameless) <= maxQuestion {
			answer := span{path, files.Position(after.Decls[i].Pos()).Line, files.Position(after.Decls[i].End()).Line}
			questions = append(questions, question{[2]string{doc, strings.Join(nameless, " ")}, answer})
		}
	}
	return bare, questions
}

// without cuts the comments out of data, and the lines that held nothing else.
func without(comments []*ast.CommentGroup, data []byte, file *token.File) (bare []byte) {
	next := 0
	for _, group := range comments {
		for _, comment := range group.List {
			if strings.HasPrefix(comment.Text, generatedMark) {
				continue
			}
			bare = bytes.TrimRight(append(bare, data[next:file.Offset(comment.Pos())]...), " \t")
			next = file.Offset(comment.End())
			if alone := len(bare) == 0 || bare[len(bare)-1] == '\n'; alone && bytes.HasPrefix(data[next:], []byte("\n")) {
				next++
			}
		}
	}
	return append(bare, data[next:]...)
}
