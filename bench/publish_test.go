package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/bench/internal/report"
	"github.com/pgoutbox/pgoutbox/bench/internal/scenario"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, root, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(root, path))
	must(t, err)
	return string(content)
}

func TestTheManualShowsEveryPublishedFigure(t *testing.T) {
	sheet, err := published(repository)
	must(t, err)
	files, err := rendered(repository, sheet)
	must(t, err)
	for path, want := range files {
		if read(t, repository, path) != want {
			t.Errorf("%s differs from the published results: run make bench ARGS=-render", path)
		}
	}
	// A row that pgoutbox loses must not be left out either.
	measured := sheet.Markdown(scenario.Rows(scenario.All))
	for _, row := range scenario.Rows(scenario.All) {
		if start := "| " + row.Label + " ("; strings.Contains(measured, start) && !strings.Contains(files[manualPage], start) {
			t.Errorf("%s lacks the row %q: name the scenario %s in one of its blocks", manualPage, row.Label, row.Scenario)
		}
	}
}

func TestPublishKeepsTheDataAndTheTargetsUnderBench(t *testing.T) {
	root := t.TempDir()
	must(t, os.Mkdir(filepath.Join(root, "docs"), 0o755))
	for path, names := range map[string]string{manualPage: "drain", readme: "headline"} {
		must(t, os.WriteFile(filepath.Join(root, path), []byte("<!-- results: "+names+" -->\n<!-- end of results -->\n"), 0o644))
	}
	sheet, now := new(report.Results).Sheet(report.Setup{Scale: 1}), time.Now()
	sheet.Record(now, "drain-shared", "pgoutbox", 700)
	sheet.Record(now, "drain-shared", "river", 1000)
	must(t, publish(root, sheet))

	for path, want := range map[string]string{
		manualPage:                   "| 700 | – | 1,000 | – | – | 30% slower than River |",
		readme:                       "| 700 msg/s | – | 1,000 msg/s |",
		chartFile:                    ">700<",
		publishedDir + "/results.md": "**missed**",
	} {
		if got := read(t, root, path); !strings.Contains(got, want) {
			t.Errorf("%q is missing from %s:\n%s", want, path, got)
		}
	}
	kept, err := published(root)
	must(t, err)
	files, err := rendered(root, kept)
	must(t, err)
	if page := read(t, root, manualPage); files[manualPage] != page || strings.Contains(page, "missed") {
		t.Errorf("the page has a verdict, or the kept results do not render it again:\n%s\nagain:\n%s", page, files[manualPage])
	}
}

func TestFiguresThatTheManualCannotShowAreRefusedBeforeMeasuring(t *testing.T) {
	for args, want := range map[string]string{
		"-publish -scale 0.5": "-scale 1",
		"-publish -render":    "not both",
	} {
		if _, err := parseFlags(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}
