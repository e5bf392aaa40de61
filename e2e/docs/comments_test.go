package docs_test

import (
	"bytes"
	"go/doc/comment"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

// readPackageComments returns a page for each comment that opens a package which users can import.
func readPackageComments(t *testing.T, tree fs.FS) []page {
	t.Helper()
	var pages []page
	must(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case isHidden(name, entry) || slices.Contains([]string{"internal", "e2e", "bench"}, entry.Name()):
			return fs.SkipDir
		case path.Ext(name) != ".go":
			return nil
		}
		source, err := fs.ReadFile(tree, name)
		if snippets := packageSnippets(t, name, source); len(snippets) > 0 {
			pages = append(pages, page{path: name, snippets: snippets})
		}
		return err
	}))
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
