package docs_test

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
)

// The preamble declares what a snippet may use without declaring it, such as ctx, outbox and the imports.
const preamblePath = "testdata/preamble.go"

func TestEverySnippetCompilesAndDropsNoError(t *testing.T) {
	t.Parallel()
	c, checked := newCompiler(t), 0
	for _, p := range append(readPages(t, repository(t)), readPackageComments(t, repository(t))...) {
		checked += len(p.snippets)
		for _, problem := range c.check(p) {
			t.Error(problem)
		}
	}
	if t.Failed() {
		t.Logf("A name or an import that a snippet takes for granted belongs in e2e/docs/%s.", preamblePath)
	}
	if checked == 0 {
		t.Error("found no snippet")
	}
}

func TestFaultySnippetsAreFound(t *testing.T) {
	t.Parallel()
	c := newCompiler(t)
	for code, want := range map[string]string{
		`return outbox.Pause(ctx, "a")`:                                             "",
		`fmt.Println("an error that nobody checks")`:                                "",
		"func f() (err error) {\ndefer func() { err = ctx.Err() }()\nreturn\n}":     "",
		`return outbox.Pause(`:                                                      "expected",
		`return outbox.Halt(ctx, "a")`:                                              "page.md:4:15: outbox.Halt undefined",
		`return outbox.Pause(ctx)`:                                                  "not enough arguments",
		"func f() error { return 1 }":                                               "cannot use 1",
		"package main\nfunc main() { fmt.Println() }":                               "undefined: fmt",
		"package main\nimport \"os\"":                                               "not used",
		`outbox.Pause(ctx, "a")`:                                                    "drops an error",
		`go outbox.Subscribe(ctx, "a")`:                                             "drops an error",
		`defer tx.Rollback(ctx)`:                                                    "drops an error",
		`_ = outbox.Close(ctx)`:                                                     "drops an error",
		`n, _ := outbox.Purge(ctx, "a")`:                                            "drops an error",
		`n, err := outbox.Purge(ctx, "a")`:                                          "drops an error",
		"err := outbox.Pause(ctx, \"a\")\nerr = outbox.Close(ctx)\nreturn err":      "page.md:4:1: drops an error",
		"err := outbox.Pause(ctx, \"a\")\nerr = errors.Join(err, ctx.Err())\n_ = 1": "page.md:5:1: drops an error",
	} {
		got := strings.Join(c.check(parsePage(t, "page.md", []byte("# Title\n\n```go\n"+code+"\n```\n"))), "\n")
		if !strings.Contains(got, want) || (want == "") != (got == "") {
			t.Errorf("%s\ngot %q, want %q", code, got, want)
		}
	}
}

// compiler type-checks snippets against the packages in this checkout.
type compiler struct {
	files    *token.FileSet
	importer types.Importer
	preamble *ast.File
	header   string // the preamble's package clause and imports
}

func newCompiler(t *testing.T) *compiler {
	t.Helper()
	source, err := os.ReadFile(preamblePath)
	must(t, err)
	c := &compiler{files: token.NewFileSet()}
	c.preamble, err = parser.ParseFile(c.files, preamblePath, source, 0)
	must(t, err)
	c.header = string(source[:c.files.Position(c.preamble.Decls[0].End()).Offset]) + "\n"

	// The go command compiles the preamble's imports, and says where their types are. It runs in the root module, where
	// other tests' builds of the command have left nearly all of them in its cache.
	list := exec.CommandContext(t.Context(), "go", "list", "-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}")
	for _, spec := range c.preamble.Imports {
		list.Args = append(list.Args, strings.Trim(spec.Path.Value, `"`))
	}
	list.Dir, list.Stderr = clitest.Root(t), t.Output()
	out, err := list.Output()
	must(t, err)
	compiled := map[string]string{}
	for line := range strings.Lines(string(out)) {
		pkg, file, _ := strings.Cut(strings.TrimSpace(line), "=")
		compiled[pkg] = file
	}
	c.importer = importer.ForCompiler(c.files, "gc", func(pkg string) (io.ReadCloser, error) {
		if compiled[pkg] == "" {
			return nil, fmt.Errorf("%s does not import it", preamblePath)
		}
		return os.Open(compiled[pkg])
	})
	return c
}

// check returns what is wrong with a page's snippets. Those with a package clause are the files of one program, and
// get no help. The others form a second package with the preamble, so one can use a type that another declares.
func (c *compiler) check(p page) (problems []string) {
	var program []*ast.File
	fragments := []*ast.File{c.preamble}
	for _, s := range p.snippets {
		code := fmt.Sprintf("//line %s:%d:1\n%s", p.path, s.line, s.code)
		if _, err := parser.ParseFile(c.files, "", code, parser.PackageClauseOnly); err == nil {
			file, err := parser.ParseFile(c.files, "", code, 0)
			if err != nil {
				return []string{err.Error()}
			}
			program = append(program, file)
			continue
		}
		// A fragment is declarations, or else the statements of a function that returns an error.
		file, err := parser.ParseFile(c.files, "", c.header+code, 0)
		if err != nil {
			file, err = parser.ParseFile(c.files, "", c.header+"func _() error {\n"+code+"return nil\n}", 0)
		}
		if err != nil {
			return []string{err.Error()}
		}
		fragments = append(fragments, file)
	}
	return append(c.typeCheck(program, false), c.typeCheck(fragments, true)...)
}

func (c *compiler) typeCheck(files []*ast.File, allowUnused bool) (problems []string) {
	info := &types.Info{
		Types: map[ast.Expr]types.TypeAndValue{},
		Defs:  map[*ast.Ident]types.Object{},
		Uses:  map[*ast.Ident]types.Object{},
	}
	config := types.Config{Importer: c.importer, Error: func(err error) {
		// A fragment gets every import, and often ends with a value for the reader to use.
		if !allowUnused || !strings.Contains(err.Error(), "and not used") {
			problems = append(problems, err.Error())
		}
	}}
	_, _ = config.Check("snippets", c.files, files, info) // Its error is the first that config.Error was given.
	for _, file := range files {
		for _, position := range droppedErrors(file, info) {
			problems = append(problems, fmt.Sprintf("%s: drops an error", c.files.Position(position)))
		}
	}
	return problems
}
