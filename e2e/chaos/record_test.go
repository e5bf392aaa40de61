package chaos

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pgoutbox/pgoutbox/internal/testenv/clitest"
)

const (
	tablesBegin = "<!-- full run: begin -->\n"
	tablesEnd   = "<!-- full run: end -->\n"
)

// record names the file that has the figures of the full runs that passed, as a line of
// JSON for each, and the page that shows them.
type record struct{ data, page string }

func checkoutsRecord(t *testing.T) record {
	root := clitest.Root(t)
	return record{
		data: filepath.Join(root, "e2e", "chaos", "runs.jsonl"),
		page: filepath.Join(root, "docs", "contributing", "fault-tests.md"),
	}
}

// runs returns none if there is no file.
func (r record) runs() (runs []figures, _ error) {
	data, err := os.ReadFile(r.data)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for line := range strings.Lines(strings.TrimSpace(string(data))) {
		var run figures
		if err := json.Unmarshal([]byte(line), &run); err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", r.data, len(runs)+1, err)
		}
		runs = append(runs, run)
	}
	return runs, nil
}

// add records a run after the earlier ones, or afresh in their place.
func (r record) add(run figures, afresh bool) (err error) {
	var runs []figures
	if !afresh {
		if runs, err = r.runs(); err != nil {
			return err
		}
	}
	return r.write(append(runs, run))
}

func (r record) write(runs []figures) error {
	var data []byte
	for _, run := range runs {
		line, err := json.Marshal(run)
		if err != nil {
			return err
		}
		data = append(append(data, line...), '\n')
	}
	if err := os.WriteFile(r.data, data, 0o644); err != nil {
		return err
	}
	before, _, after, err := r.splitPage()
	if err != nil {
		return err
	}
	return os.WriteFile(r.page, []byte(before+tablesBegin+tables(runs...)+tablesEnd+after), 0o644)
}

func (r record) splitPage() (before, shown, after string, _ error) {
	page, err := os.ReadFile(r.page)
	if err != nil {
		return "", "", "", err
	}
	before, rest, _ := strings.Cut(string(page), tablesBegin)
	shown, after, ok := strings.Cut(rest, tablesEnd)
	if !ok {
		return "", "", "", fmt.Errorf("%s lacks the lines %q and %q", r.page, tablesBegin, tablesEnd)
	}
	return before, shown, after, nil
}

// testedCommit names the code that a run tests. Changed docs do not count as a
// change, since each recorded run leaves some.
func testedCommit(t *testing.T) string {
	git := func(args ...string) (string, error) {
		out, err := exec.Command("git", append([]string{"-C", clitest.Root(t)}, args...)...).Output()
		return strings.TrimSpace(string(out)), err
	}
	commit, err := git("rev-parse", "--short", "HEAD")
	if err != nil {
		return "unknown"
	}
	if changes, err := git("status", "--porcelain", "--", "*.go", "*.sql", "*go.mod"); err != nil || changes != "" {
		return commit + " with changes"
	}
	return commit
}

func TestPageShowsTheRecordedRuns(t *testing.T) {
	record := checkoutsRecord(t)
	runs, err := record.runs()
	if err == nil && len(runs) > 0 && *update {
		err = record.write(runs)
	}
	if err != nil {
		t.Fatal(err)
	}
	_, shown, _, err := record.splitPage()
	if err != nil {
		t.Fatal(err)
	}
	if len(runs) == 0 {
		t.Skip("no run is recorded")
	}
	if want := tables(runs...); shown != want {
		t.Errorf("%s is out of date: run this test with -update. It should show:\n%s", record.page, want)
	}
}

func TestRecordKeepsEarlierRunsUnlessAfresh(t *testing.T) {
	dir := t.TempDir()
	record := record{data: filepath.Join(dir, "runs.jsonl"), page: filepath.Join(dir, "page.md")}
	if err := os.WriteFile(record.page, []byte("above\n"+tablesBegin+"old\n"+tablesEnd+"below\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	first, second, third := madeUpRun(1, 10, 1, 500), madeUpRun(2, 20, 2, 700), madeUpRun(3, 30, 3)
	for _, step := range []struct {
		add    figures
		afresh bool
		want   []figures
	}{
		{first, false, []figures{first}},
		{second, false, []figures{first, second}},
		{third, true, []figures{third}},
		{first, false, []figures{third, first}},
	} {
		if err := record.add(step.add, step.afresh); err != nil {
			t.Fatal(err)
		}
		got, err := os.ReadFile(record.page)
		if err != nil {
			t.Fatal(err)
		}
		if want := "above\n" + tablesBegin + tables(step.want...) + tablesEnd + "below\n"; string(got) != want {
			t.Fatalf("after the run with seed %d the page is:\n%s\nwant:\n%s", step.add.Seed, got, want)
		}
	}
}
