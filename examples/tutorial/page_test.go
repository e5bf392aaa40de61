package main

// The other files here are those of docs/tutorial.md, which a reader copies. This one is not: it gives their tests a
// server, and checks the page against them.

import (
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/localpg"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

// TestMain replaces DATABASE_URL, so that the reader's tests never reach a developer's own database. Where PostgreSQL
// is not installed they are skipped, and the test of the service reports that.
func TestMain(m *testing.M) {
	databaseURL := ""
	if server, err := pgtest.Shared(); err == nil {
		databaseURL = server.URL()
	} else if !errors.Is(err, localpg.ErrNotInstalled) {
		log.Fatal(err)
	}
	if err := os.Setenv("DATABASE_URL", databaseURL); err != nil {
		log.Fatal(err)
	}
	pgtest.Main(m)
}

func TestThePageShowsExactlyTheseFiles(t *testing.T) {
	page, err := os.ReadFile("../../docs/tutorial.md")
	must(t, err)
	shown := map[string]string{}
	for _, block := range regexp.MustCompile("(?s)`(\\w+\\.go)`:\n\n```go\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		shown[block[1]] = block[2]
	}
	names, err := filepath.Glob("*.go")
	must(t, err)
	if blocks := strings.Count(string(page), "```go\n"); blocks != len(names)-1 {
		t.Errorf("the page has %d blocks of Go, for %d files", blocks, len(names)-1)
	}
	for _, name := range names {
		if name == "page_test.go" {
			continue
		}
		source, err := os.ReadFile(name)
		must(t, err)
		if shown[name] != string(source) {
			t.Errorf("the page's %s differs from the file", name)
		}
		if strings.Contains(string(source), "/internal/") {
			t.Errorf("%s imports an internal package, which a reader cannot", name)
		}
	}
}

func TestTheServiceRetriesAReceiptAndStopsCleanly(t *testing.T) {
	env := []string{"DATABASE_URL=" + pgtest.Database(t), "ADDR=127.0.0.1:0"}
	program := clitest.Build(t, "examples/tutorial")
	t.Chdir(t.TempDir())
	shop := clitest.StartProgram(t, program, "", env)
	shop.WaitFor("INFO listening")
	address := regexp.MustCompile(`addr=(\S+)`).FindStringSubmatch(shop.Stderr())[1]

	response, err := http.Post("http://"+address+"/orders", "application/json", strings.NewReader(`{"customer":"ada","item":"kettle"}`))
	must(t, err)
	body, err := io.ReadAll(response.Body)
	must(t, errors.Join(err, response.Body.Close()))
	if string(body) != "placed order 1\n" {
		t.Fatalf("got the answer %q", body)
	}

	shop.WaitFor("open receipts/1.txt: no such file or directory")
	must(t, os.Mkdir("receipts", 0o755))
	shop.WaitFor("INFO sent a receipt order=1")

	shop.Signal(syscall.SIGINT)
	if got := shop.Wait(); got.Code != 0 || !strings.HasSuffix(got.Stderr, "INFO stopped\n") {
		t.Fatalf("got %+v", got)
	}
}
