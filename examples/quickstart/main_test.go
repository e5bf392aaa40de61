package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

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

func TestProgramDeliversItsMessage(t *testing.T) {
	run := exec.CommandContext(t.Context(), "go", "run", ".")
	run.Env, run.Stderr = append(os.Environ(), "DATABASE_URL="+pgtest.Database(t)), t.Output()
	if out, err := run.Output(); err != nil || string(out) != "order-1: paid\n" {
		t.Fatalf("printed %q, ended with %v", out, err)
	}
}
