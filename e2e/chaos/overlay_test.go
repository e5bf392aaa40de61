package chaos

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/e2e/internal/rig"
	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
)

// sabotageVariable names the sabotage that is switched on, so that one build serves them all.
const sabotageVariable = "SABOTAGE"

// patch inserts a statement into one of the outbox's files, before the only place that starts with anchor.
type patch struct{ file, anchor, statement string }

// buildSabotaged builds the worker with every patch laid over the checkout, which stays as it is.
func buildSabotaged(t *testing.T) string {
	t.Helper()
	root, sources := clitest.Root(t), map[string]string{}
	for _, s := range sabotages {
		for _, p := range s.patches {
			path := filepath.Join(root, p.file)
			if sources[path] == "" {
				sources[path] = importingOS(t, path)
			}
			if n := strings.Count(sources[path], p.anchor); n != 1 {
				t.Fatalf("%s has %q %d times, not once: bring the patch for %s up to date", p.file, p.anchor, n, s.name)
			}
			guarded := fmt.Sprintf("if saboteur.Getenv(%q) == %q { %s }; ", sabotageVariable, s.name, p.statement)
			sources[path] = strings.Replace(sources[path], p.anchor, guarded+p.anchor, 1)
		}
	}

	dir, replace := t.TempDir(), map[string]string{}
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for path, source := range sources {
		replace[path] = write(strconv.Itoa(len(replace))+".go", []byte(source))
	}
	overlay, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err != nil {
		t.Fatal(err)
	}
	worker, err := rig.BuildWorker("sabotaged", "-overlay", write("overlay.json", overlay))
	if err != nil {
		t.Fatal(err)
	}
	return worker
}

// importingOS returns a Go file's text, with os imported under a name that cannot clash.
func importingOS(t *testing.T, path string) string {
	t.Helper()
	source, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Replace(string(source), "\nimport ", "\nimport saboteur \"os\"; import ", 1)
}
