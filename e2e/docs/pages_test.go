// Package docs_test checks every Markdown file in the repository: its links lead somewhere, and its Go snippets
// compile and drop no error. It checks the snippets in the comments of the public packages too.
package docs_test

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
)

// page is what the checks need of one Markdown file or package comment.
type page struct {
	path     string
	headings []string
	links    []string
	snippets []snippet
}

// snippet is a block of Go.
type snippet struct {
	line int
	code string
}

func repository(t *testing.T) fs.FS { return os.DirFS(clitest.Root(t)) }

// filesOf returns the files of a tree that have an extension, but for those in hidden directories.
func filesOf(t *testing.T, tree fs.FS, ext string) (names []string) {
	t.Helper()
	must(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case path.Ext(name) == ext:
			names = append(names, name)
		}
		return nil
	}))
	if len(names) == 0 {
		t.Fatalf("found no %s file", ext)
	}
	return names
}

// readPages parses the Markdown files of a tree.
func readPages(t *testing.T, tree fs.FS) (pages []page) {
	t.Helper()
	for _, name := range filesOf(t, tree, ".md") {
		source, err := fs.ReadFile(tree, name)
		must(t, err)
		pages = append(pages, parsePage(t, name, source))
	}
	return pages
}

func parsePage(t *testing.T, name string, source []byte) page {
	t.Helper()
	p := page{path: name}
	document := goldmark.New(goldmark.WithExtensions(extension.GFM)).Parser().Parse(text.NewReader(source))
	must(t, ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Heading:
			p.headings = append(p.headings, plainText(node, source))
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.FencedCodeBlock:
			if lines := node.Lines(); string(node.Language(source)) == "go" && lines.Len() > 0 {
				first := 1 + bytes.Count(source[:lines.At(0).Start], []byte("\n"))
				p.snippets = append(p.snippets, snippet{first, string(lines.Value(source))})
			}
		}
		return ast.WalkContinue, nil
	}))
	return p
}

// plainText returns what a reader sees of a node, without its markup.
func plainText(node ast.Node, source []byte) string {
	if leaf, ok := node.(*ast.Text); ok {
		return string(leaf.Value(source))
	}
	var all strings.Builder
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		all.WriteString(plainText(child, source))
	}
	return all.String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
