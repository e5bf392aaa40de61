package report

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	otherRunMark = "†"
	lineBreak    = "<br>"
	beginMarker  = "<!-- results:begin -->\n"
	endMarker    = "<!-- results:end -->"
)

// Publish rewrites the part of a page between its markers, and the chart beside it, from the full-size results.
func (r *Results) Publish(page string, rows []Row) error {
	sheets := slices.DeleteFunc(r.ranked(), func(s *Sheet) bool { return s.Setup.Scale != 1 })
	if len(sheets) == 0 {
		return errors.New("there are no results at -scale 1 to publish: run the benchmark first")
	}
	text, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	head, rest, _ := strings.Cut(string(text), beginMarker)
	_, tail, ok := strings.Cut(rest, endMarker)
	if !ok {
		return fmt.Errorf("%s lacks the lines %s and %s", page, strings.TrimSpace(beginMarker), endMarker)
	}
	chart := strings.TrimSuffix(page, filepath.Ext(page)) + ".svg"
	return errors.Join(
		writeFile(page, head+beginMarker+document(sheets, rows, filepath.Base(chart))+endMarker+tail),
		writeFile(chart, sheets[0].chart(rows)),
	)
}

func document(sheets []*Sheet, rows []Row, chart string) string {
	var b strings.Builder
	if len(sheets[0].charted(rows)) > 0 {
		fmt.Fprintf(&b, "![Bar chart of the figures in the first table](%s)\n\n", chart)
	}
	for i, sheet := range sheets {
		if i > 0 {
			b.WriteString("### On another setup\n\n")
		}
		b.WriteString(sheet.Markdown(rows))
	}
	return b.String()
}

// Markdown returns the sheet's setup and tables.
func (s *Sheet) Markdown(rows []Row) string {
	var b strings.Builder
	fmt.Fprintf(&b, "- Hardware: %s\n- Server: %s\n- Software: %s\n", s.Setup.Hardware, s.Setup.Postgres, s.Setup.Software)
	if s.Setup.Scale != 1 {
		fmt.Fprintf(&b, "- **Sizes and times are %g of those that the rows name**\n", s.Setup.Scale)
	}
	b.WriteString("\n")
	tables := s.table("Beside the peers", columns, rows, func(r Row) bool { return r.Compared }) +
		s.table("What an add costs", wayColumns, rows, func(r Row) bool { return r.ByWay }) +
		s.table("Commit to handler, with troubled neighbours", []column{columns[0], river}, rows, func(r Row) bool { return r.BesideRiver }) +
		s.table("pgoutbox alone", columns[:1], rows, func(r Row) bool { return !r.Compared && !r.BesideRiver && !r.ByWay })
	b.WriteString(tables)
	b.WriteString("Each figure is the median of the rounds, ± half their range.")
	if strings.Contains(tables, lineBreak) {
		b.WriteString(" Under an end-to-end rate is the time from commit to flush at that rate, as p50 / p99.")
	}
	if strings.Contains(tables, otherRunMark) {
		b.WriteString(" " + otherRunMark + " marks a ratio of figures from different runs.")
	}
	return b.String() + "\n\n"
}

func (s *Sheet) table(title string, shown []column, rows []Row, belongs func(Row) bool) string {
	var body string
	for _, row := range rows {
		if !belongs(row) || !s.has(row) {
			continue
		}
		cells := []string{fmt.Sprintf("%s (%s)", row.Label, row.Unit)}
		for _, c := range shown {
			cell := s.series(row, c.name).cell()
			if latency := s.latency(row, c.name); latency != "" {
				cell += lineBreak + latency
			}
			cells = append(cells, cell)
		}
		targets, verdicts := make([]string, len(row.Targets)), make([]string, len(row.Targets))
		for i, target := range row.Targets {
			targets[i], verdicts[i] = s.judge(row, target)
		}
		body += line(append(cells, strings.Join(targets, "; "), strings.Join(verdicts, "; ")))
	}
	if body == "" {
		return ""
	}
	header, rule := []string{title}, []string{"---"}
	for _, c := range shown {
		header, rule = append(header, c.label), append(rule, "---:")
	}
	return line(append(header, "Target", "Result")) + line(append(rule, "---", "---")) + body + "\n"
}

func line(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
