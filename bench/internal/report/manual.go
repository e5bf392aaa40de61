package report

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A page of the manual asks for figures with a pair of comments, and Fill writes what stands between them:
//
//	<!-- results: add add-cost -->
//	<!-- end of results -->
//
// The first comment names scenarios, or "setup", or "headline". A page never gets the targets.
var block = regexp.MustCompile(`(?s)(<!-- results:([^>]*)-->\n)(.*?)(<!-- end of results -->)`)

const blockStart = "<!-- results:"

// FullSize returns the fullest sheet at scale 1, the only kind that the manual may show.
func (r *Results) FullSize() (*Sheet, error) {
	for _, sheet := range r.ranked() {
		if sheet.Setup.Scale == 1 {
			return sheet, nil
		}
	}
	return nil, errors.New("there are no results at -scale 1: run the benchmark first")
}

// Fill returns a page with the sheet's figures in each of its blocks, and its other text unchanged.
func (s *Sheet) Fill(page string, rows []Row) (string, error) {
	// Without its end, a block would take in the prose up to the end of the next one.
	if len(block.FindAllString(page, -1)) != strings.Count(page, blockStart) {
		return "", errors.New("a block of results lacks its line <!-- end of results -->")
	}
	var failed error
	filled := block.ReplaceAllStringFunc(page, func(old string) string {
		parts := block.FindStringSubmatch(old)
		content, err := s.content(strings.Fields(parts[2]), rows)
		failed = errors.Join(failed, err)
		return parts[1] + content + parts[4]
	})
	return filled, failed
}

func (s *Sheet) content(names []string, rows []Row) (string, error) {
	switch strings.Join(names, " ") {
	case "setup":
		return s.setup() + "- Measured: " + s.when() + "\n", nil
	case "headline":
		return s.headline(rows), nil
	}
	var chosen []Row
	for _, name := range names {
		own := slices.DeleteFunc(slices.Clone(rows), func(row Row) bool { return row.Scenario != name })
		if len(own) == 0 {
			return "", fmt.Errorf("a block of results names the unknown scenario %q", name)
		}
		chosen = append(chosen, own...)
	}
	var tables string
	for _, l := range layouts {
		// A column of comparisons is left out of a table that has none.
		contrasts := slices.DeleteFunc(slices.Clone(l.contrasts), func(r remark) bool {
			return !slices.ContainsFunc(chosen, func(row Row) bool { return l.belongs(row) && r.cell(s, row) != "" })
		})
		tables += s.table("Measurement", l, chosen, contrasts)
	}
	if tables == "" {
		return "This was not measured.\n", nil
	}
	return tables, nil
}

// when gives the day of the latest run, and admits it if the figures come from several.
func (s *Sheet) when() string {
	runs := map[time.Time]bool{}
	for _, contenders := range s.Metrics {
		for _, series := range contenders {
			runs[series.Run.UTC()] = true
		}
	}
	day := slices.MaxFunc(slices.Collect(maps.Keys(runs)), time.Time.Compare).Format(time.DateOnly)
	if len(runs) == 1 {
		return "in one run, on " + day
	}
	return fmt.Sprintf("in %d runs, the last on %s. %s marks a comparison of figures from different runs", len(runs), day, otherRunMark)
}

// headline is a short table in which every cell is that contender's own median, with its unit.
func (s *Sheet) headline(rows []Row) string {
	table := heading("Measurement", columns, nil)
	for _, row := range rows {
		if row.Headline == "" || !s.has(row) {
			continue
		}
		cells := []string{row.Headline}
		for _, c := range columns {
			cell := "–"
			if series := s.series(row, c.name); series.Values != nil {
				cell = Number(Median(series.Values)) + " " + row.Unit
			}
			cells = append(cells, cell)
		}
		table += line(cells)
	}
	return table + "\n"
}
