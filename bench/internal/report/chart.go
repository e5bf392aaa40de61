package report

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// Sizes in pixels. The chart is two panels wide.
const (
	margin      = 20
	headHeight  = 62
	panelWidth  = 470
	panelHeight = 156
	labelWidth  = 140
	barLength   = 250
	// latencyWidth is taken from the bars of a panel that gives latencies.
	latencyWidth = 90
	barPitch     = 20
)

func (s *Sheet) charted(rows []Row) []Row {
	return slices.DeleteFunc(slices.Clone(rows), func(row Row) bool { return !row.Charted || !s.has(row) })
}

// Chart draws a panel of bars for each charted row. Every panel has its own linear scale from zero.
func (s *Sheet) Chart(rows []Row) string {
	rows = s.charted(rows)
	width, height := 2*margin+2*panelWidth, headHeight+(len(rows)+1)/2*panelHeight
	server, _, _ := strings.Cut(s.Setup.Postgres, ",")
	caption := s.Setup.Hardware + "; " + server
	if s.Setup.Scale != 1 {
		caption += fmt.Sprintf("; at %g of the full size", s.Setup.Scale)
	}

	var b strings.Builder
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">`+"\n", width, height)
	b.WriteString("<title>pgoutbox beside its peers</title>\n" + `<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	text(&b, margin, 28, `font-size="17" font-weight="bold"`, "pgoutbox beside its peers")
	text(&b, margin, 46, `fill="#59636e"`, caption)
	for i, row := range rows {
		s.panel(&b, row, margin+i%2*panelWidth, headHeight+i/2*panelHeight)
	}
	return b.String() + "</svg>\n"
}

func (s *Sheet) panel(b *strings.Builder, row Row, x, y int) {
	better := "higher"
	if row.Cost {
		better = "lower"
	}
	text(b, x, y+16, `font-size="13" font-weight="bold"`, strings.ReplaceAll(row.Label, "`", ""))
	legend, fullLength := fmt.Sprintf("%s, %s is better", row.Unit, better), float64(barLength)
	if row.WithLatency {
		legend, fullLength = legend+"; then commit to flush, p50 / p99", barLength-latencyWidth
	}
	text(b, x, y+32, `fill="#59636e"`, legend)

	medians := map[string]float64{}
	var longest float64
	for _, c := range columns {
		if series := s.series(row, c.name); series.Values != nil {
			medians[c.name] = Median(series.Values)
			longest = max(longest, medians[c.name])
		}
	}
	for i, c := range columns {
		top := y + 42 + i*barPitch
		paint, weight := `fill="#8c959f"`, ""
		switch c.name {
		case ours:
			paint, weight = `fill="#0969da"`, `font-weight="bold"`
		case limit:
			paint = `fill="#f0f2f4" stroke="#8c959f"`
		}
		text(b, x+labelWidth-8, top+11, `text-anchor="end" `+weight, c.label)
		median, ok := medians[c.name]
		if !ok {
			text(b, x+labelWidth, top+11, `fill="#59636e"`, "not measured")
			continue
		}
		length := max(1, int(median/longest*fullLength))
		fmt.Fprintf(b, `<rect x="%d" y="%d" width="%d" height="14" %s/>`+"\n", x+labelWidth, top, length, paint)
		text(b, x+labelWidth+length+6, top+11, weight, Number(median))
		if latency := s.latency(row, c.name); latency != "" {
			text(b, x+panelWidth-margin, top+11, `text-anchor="end" fill="#59636e"`, latency)
		}
	}
}

func text(b *strings.Builder, x, y int, attributes, content string) {
	fmt.Fprintf(b, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(content))
}
