package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
	"github.com/pgoutbox/pgoutbox/internal/testenv/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestReadmeShowsThisProgram(t *testing.T) {
	source, err := os.ReadFile("main.go")
	if err != nil {
		t.Fatal(err)
	}
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	_, program, _ := strings.Cut(string(source), "\n")
	if !strings.Contains(string(readme), "```go\n"+program+"```") {
		t.Fatal("the README's program differs from main.go")
	}
}

func TestProgramDeliversItsMessageAndStopsCleanly(t *testing.T) {
	const line = "order-1: paid 1250 cents\n"
	program, env := clitest.Build(t, "./examples/quickstart"), []string{"DATABASE_URL=" + pgtest.Database(t)}
	// The second run would print the first one's message too, had the shutdown left it behind.
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		process := clitest.StartProgram(t, program, "", env)
		process.WaitFor(line)
		process.Signal(signal)
		if result := process.Wait(); result.Code != 0 || process.Output() != line {
			t.Fatalf("printed %q, and exited with %d after %v", process.Output(), result.Code, signal)
		}
	}
}
