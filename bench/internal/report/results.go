// Package report stores measurements, and shows them in two ways: beside their targets in the
// benchmark's own report, and without them in the manual.
package report

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Results holds one sheet for each setup, so that no ratio mixes machines, servers or sizes.
type Results struct {
	Sheets []*Sheet `json:"sheets"`
}

// Setup is everything besides the code that a figure depends on.
type Setup struct {
	Hardware string  `json:"hardware"`
	Postgres string  `json:"postgres"`
	Software string  `json:"software"`
	Scale    float64 `json:"scale"`
}

// Sheet holds the latest series of each metric and contender.
type Sheet struct {
	Setup   Setup                        `json:"setup"`
	Metrics map[string]map[string]Series `json:"metrics"`
}

// Series is one value per round.
type Series struct {
	Run    time.Time `json:"run"`
	Values []float64 `json:"values"`
}

// Load reads the results kept in dir. There may be none.
func Load(dir string) (*Results, error) {
	path := filepath.Join(dir, "results.json")
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return &Results{}, nil
	} else if err != nil {
		return nil, err
	}
	var results Results
	if err := json.Unmarshal(data, &results); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return &results, nil
}

// Sheet finds or adds the sheet for a setup.
func (r *Results) Sheet(setup Setup) *Sheet {
	for _, sheet := range r.Sheets {
		if sheet.Setup == setup {
			return sheet
		}
	}
	sheet := &Sheet{Setup: setup, Metrics: map[string]map[string]Series{}}
	r.Sheets = append(r.Sheets, sheet)
	return sheet
}

// Record adds a round's value, and discards what an earlier run measured for that series.
func (s *Sheet) Record(run time.Time, metric, contender string, value float64) {
	if s.Metrics[metric] == nil {
		s.Metrics[metric] = map[string]Series{}
	}
	series := s.Metrics[metric][contender]
	if !series.Run.Equal(run) {
		series = Series{Run: run}
	}
	series.Values = append(series.Values, value)
	s.Metrics[metric][contender] = series
}

// Save writes results.json, results.md and results.svg to dir.
func (r *Results) Save(dir string, rows []Row) error {
	sheets := r.ranked()
	if len(sheets) == 0 {
		return errors.New("nothing was measured")
	}
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return errors.Join(
		writeFile(filepath.Join(dir, "results.json"), string(data)+"\n"),
		writeFile(filepath.Join(dir, "results.md"), "# Benchmark results\n\n"+document(sheets, rows, "results.svg")),
		writeFile(filepath.Join(dir, "results.svg"), sheets[0].Chart(rows)),
	)
}

// ranked returns the sheets that hold anything: the largest scale first, then the fullest.
func (r *Results) ranked() []*Sheet {
	sheets := slices.DeleteFunc(slices.Clone(r.Sheets), func(s *Sheet) bool { return len(s.Metrics) == 0 })
	slices.SortStableFunc(sheets, func(a, b *Sheet) int {
		return cmp.Or(cmp.Compare(b.Setup.Scale, a.Setup.Scale), len(b.Metrics)-len(a.Metrics))
	})
	return sheets
}

func writeFile(path, content string) error { return os.WriteFile(path, []byte(content), 0o644) }

// Quantile returns the value that the fraction q of values do not exceed, interpolating between neighbours.
func Quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	position := q * float64(len(sorted)-1)
	below := int(position)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (sorted[above]-sorted[below])*(position-float64(below))
}

// Median returns the middle value.
func Median(values []float64) float64 { return Quantile(values, 0.5) }
