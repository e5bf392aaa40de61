package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// The first column is ours, the last is the limit, and the peers stand between.
const (
	ours  = "pgoutbox"
	limit = "raw"
)

type column struct{ name, label string }

var river = column{"river", "River"}

var columns = []column{
	{ours, "pgoutbox"},
	{"hatchet", "hatchet-dev/pgoutbox"},
	river,
	{"watermill", "watermill-sql"},
	{limit, "raw SQL"},
}

// Way is a way of adding. Its figure is pgoutbox's for the row's metric, with Metric appended.
type Way struct{ Metric, label string }

// The columns of the rows that are ByWay.
var (
	Begin    = Way{".begin", "`Begin`"}
	Ordinary = Way{".ordinary", "pgx's transaction"}
	Raw      = Way{".raw", "raw SQL"}
	NoOutbox = Way{".none", "no outbox"}
)

var wayColumns = []column{Begin.column(), Ordinary.column(), Raw.column(), NoOutbox.column()}

func (w Way) column() column { return column{w.Metric, w.label} }

// The endings of the metrics that hold a measurement's latency, in milliseconds.
const (
	P50 = ".p50"
	P99 = ".p99"
)

// Row is a line of the table.
type Row struct {
	Label, Metric, Unit string
	// Scenario is the name by which a page of the manual asks for the row.
	Scenario string
	// Headline, if set, is the row's label in the short table that opens the manual's figures.
	Headline string
	// Describes says that the figure describes the load, and is no score to compare.
	Describes bool
	// Compared rows have a figure for every contender.
	Compared bool
	// BesideRiver rows have a figure for pgoutbox and River only, and a table of their own.
	BesideRiver bool
	// ByWay rows have a figure for each [Way], and a table of their own.
	ByWay bool
	// Charted rows get a panel in the chart.
	Charted bool
	// WithLatency rows show, beside each rate, the metrics that have P50 and P99 appended to its name.
	WithLatency bool
	// Cost says that lower is better.
	Cost bool
	// Fallback is the metric shown for a contender that cannot run this one.
	Fallback string
	Targets  []Target
}

// Target bounds a row's figure: from above for a cost, otherwise from below.
type Target struct {
	bound float64
	// way is the one that is bounded, in a row that is ByWay.
	way Way
	// against names the baseline; it is empty for an absolute bound.
	against  string
	baseline func(s *Sheet, row Row) (_ Series, label string)
	// orAbsolute, if not 0, is a bound on the figure itself that is enough when the ratio is missed.
	orAbsolute float64
}

// OrAbsolute lets a figure within bound meet a target whose ratio it misses. The verdict then says so, and still gives the ratio.
func (t Target) OrAbsolute(bound float64) Target {
	t.orAbsolute = bound
	return t
}

// Absolute bounds the figure itself.
func Absolute(bound float64) Target { return Target{bound: bound} }

// TimesBestPeer bounds the ratio to the best of the peers that were measured.
func TimesBestPeer(bound float64) Target {
	return Target{bound: bound, against: "the best peer", baseline: (*Sheet).bestPeer}
}

func (s *Sheet) bestPeer(row Row) (best Series, label string) {
	for _, peer := range columns[1 : len(columns)-1] {
		series := s.series(row, peer.name)
		if series.Values != nil && (best.Values == nil || (Median(series.Values) < Median(best.Values)) == row.Cost) {
			best, label = series, peer.label
		}
	}
	return best, label
}

// TimesRaw bounds the ratio to raw SQL.
func TimesRaw(bound float64) Target {
	return Target{bound: bound, against: "raw SQL", baseline: func(s *Sheet, row Row) (Series, string) { return s.series(row, limit), "raw SQL" }}
}

// TimesOwn bounds the ratio to another of pgoutbox's metrics.
func TimesOwn(bound float64, metric, label string) Target {
	return Target{bound: bound, against: label, baseline: func(s *Sheet, _ Row) (Series, string) { return s.Metrics[metric][ours], label }}
}

// WayTimes bounds the ratio of one way of adding to another.
func WayTimes(way Way, bound float64, against Way) Target {
	return Target{bound: bound, way: way, against: against.label, baseline: func(s *Sheet, row Row) (Series, string) {
		return s.series(row, against.Metric), against.label
	}}
}

// series returns the figures in one column of a row.
func (s *Sheet) series(row Row, contender string) Series {
	if row.ByWay {
		return s.Metrics[row.Metric+contender][ours]
	}
	if series, ok := s.Metrics[row.Metric][contender]; ok {
		return series
	}
	return s.Metrics[row.Fallback][contender]
}

// latency returns the p50 and p99 that go beside a contender's rate, or "" if there are none.
func (s *Sheet) latency(row Row, contender string) string {
	figures := func(quantile string) []float64 {
		return s.series(Row{Metric: row.Metric + quantile, Fallback: row.Fallback + quantile}, contender).Values
	}
	p50, p99 := figures(P50), figures(P99)
	if !row.WithLatency || p50 == nil || p99 == nil {
		return ""
	}
	return fmt.Sprintf("%s / %s ms", Number(Median(p50)), Number(Median(p99)))
}

func (s *Sheet) has(row Row) bool {
	return len(s.Metrics[row.Metric]) > 0 || row.ByWay && s.series(row, Raw.Metric).Values != nil
}

// judge returns the text of the target, and of the verdict with the ratio behind it.
func (s *Sheet) judge(row Row, t Target) (target, verdict string) {
	sign := "≥"
	if row.Cost {
		sign = "≤"
	}
	target = fmt.Sprintf("%s %g× %s", sign, t.bound, t.against)
	if t.baseline == nil {
		target = fmt.Sprintf("%s %g %s", sign, t.bound, row.Unit)
	}
	if t.orAbsolute != 0 {
		target += fmt.Sprintf(", or %s %g %s", sign, t.orAbsolute, row.Unit)
	}

	if row.ByWay {
		target = t.way.label + " " + target
	}

	own := s.Metrics[row.Metric+t.way.Metric][ours]
	if own.Values == nil {
		return target, "not measured"
	}
	figure, detail := Median(own.Values), ""
	if t.baseline != nil {
		baseline, label := t.baseline(s, row)
		if baseline.Values == nil {
			return target, "not measured"
		}
		figure /= Median(baseline.Values)
		detail = fmt.Sprintf(": %.2f× %s", figure, label)
		if !baseline.Run.Equal(own.Run) {
			detail += " " + otherRunMark
		}
	}
	switch {
	case row.within(figure, t.bound):
		return target, "met" + detail
	case t.orAbsolute != 0 && row.within(Median(own.Values), t.orAbsolute):
		return target, fmt.Sprintf("met by the %g %s only%s", t.orAbsolute, row.Unit, detail)
	}
	return target, "**missed**" + detail
}

func (r Row) within(figure, bound float64) bool {
	if r.Cost {
		return figure <= bound
	}
	return figure >= bound
}

// cell is the median and half the range of the rounds.
func (s Series) cell() string {
	if s.Values == nil {
		return "–"
	}
	median := Median(s.Values)
	if len(s.Values) == 1 || median == 0 {
		return Number(median)
	}
	return fmt.Sprintf("%s ±%.0f%%", Number(median), 50*(slices.Max(s.Values)-slices.Min(s.Values))/median)
}

// Number formats a figure to about three significant digits.
func Number(v float64) string {
	switch {
	case v < 10:
		return fmt.Sprintf("%.2f", v)
	case v < 100:
		return fmt.Sprintf("%.1f", v)
	}
	step := math.Pow(10, math.Floor(math.Log10(v))-2)
	text := strconv.FormatFloat(math.Round(v/step)*step, 'f', 0, 64)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
