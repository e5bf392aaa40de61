package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/pgoutbox/pgoutbox/bench/internal/report"
	"github.com/pgoutbox/pgoutbox/bench/internal/scenario"
)

// These paths start at the top of the repository.
const (
	// publishedDir holds the raw results behind the manual's figures, and their report with the targets.
	publishedDir = "bench/published"
	chartFile    = "docs/performance.svg"
	manualPage   = "docs/performance.md"
	readme       = "README.md"
)

// repository is where the top of the repository is, seen from this directory.
const repository = ".."

// publish makes a sheet the one that the manual shows.
func publish(root string, sheet *report.Sheet) error {
	kept := report.Results{Sheets: []*report.Sheet{sheet}}
	if err := kept.Save(filepath.Join(root, publishedDir), scenario.Rows(scenario.All)); err != nil {
		return err
	}
	files, err := rendered(root, sheet)
	if err != nil {
		return err
	}
	for path, content := range files {
		if err := os.WriteFile(filepath.Join(root, path), []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// published returns the sheet that the manual shows.
func published(root string) (*report.Sheet, error) {
	dir := filepath.Join(root, publishedDir)
	results, err := report.Load(dir)
	if err != nil {
		return nil, err
	}
	sheet, err := results.FullSize()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return sheet, nil
}

// rendered returns what each file that shows figures should hold, by its path.
func rendered(root string, sheet *report.Sheet) (map[string]string, error) {
	rows := scenario.Rows(scenario.All)
	files := map[string]string{chartFile: sheet.Chart(rows)}
	for _, path := range []string{manualPage, readme} {
		page, err := os.ReadFile(filepath.Join(root, path))
		if err != nil {
			return nil, err
		}
		if files[path], err = sheet.Fill(string(page), rows); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return files, nil
}
