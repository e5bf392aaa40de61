package terminal

import (
	"fmt"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// Table lays out rows in columns. The zero value is a table with no heading.
type Table struct {
	heading []string
	rows    [][]string
}

// NewTable returns a table that shows its heading once it has a row.
func NewTable(heading ...string) *Table { return &Table{heading: heading} }

// Row adds a row. Each cell passes through [humantext.Line].
func (t *Table) Row(cells ...string) {
	if t.rows == nil && t.heading != nil {
		t.rows = append(t.rows, t.heading)
	}
	row := make([]string, len(cells))
	for i, cell := range cells {
		row[i] = humantext.Line(cell)
	}
	t.rows = append(t.rows, row)
}

// String returns the rows, aligned by the width that their text takes on screen.
func (t *Table) String() string {
	widths := map[int]int{}
	for _, row := range t.rows {
		for i, cell := range row {
			widths[i] = max(widths[i], runewidth.StringWidth(cell))
		}
	}
	var out strings.Builder
	for _, row := range t.rows {
		var line strings.Builder
		for i, cell := range row {
			line.WriteString(runewidth.FillRight(cell, widths[i]+2))
		}
		out.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
	return out.String()
}

// Excerpt returns the start of s as a [humantext.Line] of at most width columns.
func Excerpt(s string, width int) string {
	// A payload can be 64 MiB, so only escape what could be shown.
	if limit := 16 * width; len(s) > limit {
		s = s[:limit] + "…"
	}
	return runewidth.Truncate(humantext.Line(s), width, "…")
}

// Duration returns d in its two largest units, as in 45s, 3m07s or 2d04h.
func Duration(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Second:
		return max(d, 0).Round(time.Millisecond).String()
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm%02ds", d/time.Minute, d%time.Minute/time.Second)
	case d < day:
		return fmt.Sprintf("%dh%02dm", d/time.Hour, d%time.Hour/time.Minute)
	default:
		return fmt.Sprintf("%dd%02dh", d/day, d%day/time.Hour)
	}
}

// Plural returns n and the noun, as in "1 message" or "2 messages".
func Plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
