package docs_test

import (
	"bytes"
	"go/doc/comment"
	"go/parser"
	"go/token"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// notForUsers matches the files of the packages that users do not import.
var notForUsers = regexp.MustCompile(`^(e2e|bench)/|(^|/)internal/`)

// readPackageComments returns a page for each comment that opens a package which users import.
func readPackageComments(t *testing.T, tree fs.FS) (pages []page) {
	t.Helper()
	for _, name := range slices.DeleteFunc(filesOf(t, tree, ".go"), notForUsers.MatchString) {
		source, err := fs.ReadFile(tree, name)
		must(t, err)
		if snippets := packageSnippets(t, name, source); len(snippets) > 0 {
			pages = append(pages, page{path: name, snippets: snippets})
		}
	}
	return pages
}

// packageSnippets returns the indented blocks of a file's package comment.
func packageSnippets(t *testing.T, name string, source []byte) (snippets []snippet) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.PackageClauseOnly|parser.ParseComments)
	must(t, err)
	at := 0
	for _, block := range new(comment.Parser).Parse(file.Doc.Text()).Content {
		if code, ok := block.(*comment.Code); ok {
			// The parser gives no positions, so find the block by its first line.
			firstLine, _, _ := strings.Cut(code.Text, "\n")
			at += bytes.Index(source[at:], []byte("\t"+firstLine)) + 1
			snippets = append(snippets, snippet{1 + bytes.Count(source[:at], []byte("\n")), code.Text})
		}
	}
	return snippets
}

func TestSnippetsOfPackageCommentsAreFound(t *testing.T) {
	t.Parallel()
	source := []byte("// Package a does this:\n//\n//\tf()\n//\n// And then:\n//\n//\tf()\n//\tg()\npackage a\n")
	pages := readPackageComments(t, fstest.MapFS{"a/a.go": {Data: source}, "a/internal/b.go": {Data: source}})
	want := []snippet{{3, "f()\n"}, {7, "f()\ng()\n"}}
	if len(pages) != 1 || !slices.Equal(pages[0].snippets, want) {
		t.Errorf("got %+v, want one page with %+v", pages, want)
	}
}
