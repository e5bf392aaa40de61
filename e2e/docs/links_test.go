package docs_test

import (
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	t.Parallel()
	for _, problem := range brokenLinks(t, repository(t)) {
		t.Error(problem)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	t.Parallel()
	got := brokenLinks(t, fstest.MapFS{
		"docs/a.md": {Data: []byte("# The client's `Tx()`\n## Twice\n## Twice\n```sh\n# comment\n[not](a-link.md)\n```\n[up](../README.md#start)")},
		"README.md": {Data: []byte(`# Start
[fine](docs/a.md#the-clients-tx) [fine](docs/a.md#twice-1) [fine](#start) [fine](docs/) [fine](https://example.com/x.md)
[no file](docs/b.md) ![no image](a.png) [no heading](docs/a.md#comment) [not here](#twice)

| Table |
| --- |
| [outside](../README.md) |
`)},
	})
	want := []string{
		"README.md: docs/b.md: no such file",
		"README.md: a.png: no such file",
		"README.md: docs/a.md#comment: no such heading",
		"README.md: #twice: no such heading",
		"README.md: ../README.md: no such file",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

// brokenLinks describes each relative link in the tree whose file or heading is missing.
func brokenLinks(t *testing.T, tree fs.FS) (problems []string) {
	t.Helper()
	pages := readPages(t, tree)
	anchorsOf := map[string][]string{}
	for _, p := range pages {
		anchorsOf[p.path] = anchors(p.headings)
	}
	for _, p := range pages {
		for _, link := range p.links {
			target, err := url.Parse(link)
			must(t, err)
			if target.IsAbs() {
				continue
			}
			file := p.path
			if target.Path != "" {
				file = path.Join(path.Dir(p.path), target.Path)
			}
			if _, err := fs.Stat(tree, file); err != nil {
				problems = append(problems, fmt.Sprintf("%s: %s: no such file", p.path, link))
			} else if target.Fragment != "" && !slices.Contains(anchorsOf[file], target.Fragment) {
				problems = append(problems, fmt.Sprintf("%s: %s: no such heading", p.path, link))
			}
		}
	}
	return problems
}

var notInAnchor = regexp.MustCompile(`[^\pL\pN_ -]`)

// anchors names headings as GitHub does, which numbers those that repeat.
func anchors(headings []string) (names []string) {
	seen := map[string]int{}
	for _, heading := range headings {
		name := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
		if seen[name]++; seen[name] > 1 {
			name = fmt.Sprintf("%s-%d", name, seen[name]-1)
		}
		names = append(names, name)
	}
	return names
}
