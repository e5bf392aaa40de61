package report

import (
	"fmt"
	"slices"
	"strings"
)

const (
	otherRunMark = "†"
	lineBreak    = "<br>"
)

// layout is one kind of table. The benchmark's report and the manual have the same columns of figures, and differ in what follows them.
type layout struct {
	title   string
	columns []column
	belongs func(Row) bool
	// contrasts are the columns that the manual adds.
	contrasts []remark
}

// remark is a column of words that follows the figures.
type remark struct {
	heading string
	cell    func(*Sheet, Row) string
}

var layouts = []layout{
	{"Beside the peers", columns, func(r Row) bool { return r.Compared }, []remark{againstBestPeer}},
	{"What an add costs", wayColumns, func(r Row) bool { return r.ByWay }, []remark{againstRaw(Begin), againstRaw(Ordinary)}},
	{"Commit to handler, with troubled neighbours", []column{columns[0], river}, func(r Row) bool { return r.BesideRiver }, []remark{againstBestPeer}},
	{"pgoutbox alone", columns[:1], func(r Row) bool { return !r.Compared && !r.BesideRiver && !r.ByWay }, []remark{againstItself}},
}

// verdicts are the columns that the benchmark's report adds.
var verdicts = []remark{
	{"Target", func(s *Sheet, row Row) string { targets, _ := s.judgeAll(row); return targets }},
	{"Result", func(s *Sheet, row Row) string { _, results := s.judgeAll(row); return results }},
}

func (s *Sheet) judgeAll(row Row) (targets, results string) {
	bounds, outcomes := make([]string, len(row.Targets)), make([]string, len(row.Targets))
	for i, target := range row.Targets {
		bounds[i], outcomes[i] = s.judge(row, target)
	}
	return strings.Join(bounds, "; "), strings.Join(outcomes, "; ")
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

// Markdown returns the benchmark's own report: the sheet's setup, and its figures beside their targets.
func (s *Sheet) Markdown(rows []Row) string {
	var tables string
	for _, l := range layouts {
		tables += s.table(l.title, l, rows, verdicts)
	}
	legend := "Each figure is the median of the rounds, ± half their range. A ratio is pgoutbox's figure divided by the one that it names."
	if strings.Contains(tables, lineBreak) {
		legend += " Under an end-to-end rate is the time from commit to flush at that rate, as p50 / p99."
	}
	if strings.Contains(tables, otherRunMark) {
		legend += " " + otherRunMark + " marks a ratio of figures from different runs."
	}
	return s.setup() + "\n" + tables + legend + "\n\n"
}

func (s *Sheet) setup() string {
	list := fmt.Sprintf("- Hardware: %s\n- Server: %s\n- Software: %s\n", s.Setup.Hardware, s.Setup.Postgres, s.Setup.Software)
	if s.Setup.Scale != 1 {
		list += fmt.Sprintf("- **Sizes and times are %g of those that the rows name**\n", s.Setup.Scale)
	}
	return list
}

// table shows the measured rows that belong in a layout, or returns "" if there are none.
func (s *Sheet) table(title string, l layout, rows []Row, remarks []remark) string {
	rows = slices.DeleteFunc(slices.Clone(rows), func(row Row) bool { return !l.belongs(row) || !s.has(row) })
	if len(rows) == 0 {
		return ""
	}
	table := heading(title, l.columns, remarks)
	for _, row := range rows {
		cells := []string{fmt.Sprintf("%s (%s)", row.Label, row.Unit)}
		for _, c := range l.columns {
			cell := s.series(row, c.name).cell()
			if latency := s.latency(row, c.name); latency != "" {
				cell += lineBreak + latency
			}
			cells = append(cells, cell)
		}
		for _, r := range remarks {
			cells = append(cells, r.cell(s, row))
		}
		table += line(cells)
	}
	return table + "\n"
}

func heading(title string, figures []column, remarks []remark) string {
	header, rule := []string{title}, []string{"---"}
	for _, c := range figures {
		header, rule = append(header, c.label), append(rule, "---:")
	}
	for _, r := range remarks {
		header, rule = append(header, r.heading), append(rule, "---")
	}
	return line(header) + line(rule)
}

func line(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
