package report

import (
	"fmt"
	"math"
	"slices"
)

// The manual compares figures in words. A bare "2.6×" does not say which of two contenders it describes,
// so each column's heading starts a sentence, with its subject, and each cell finishes it.

var againstBestPeer = remark{"pgoutbox is", func(s *Sheet, row Row) string {
	if row.Describes {
		return ""
	}
	best, label := s.bestPeer(row)
	return roughContrast(row, s.series(row, ours), best, label)
}}

// againstItself compares a row with the other row of pgoutbox's that its target names, if there is one.
var againstItself = remark{"That is", func(s *Sheet, row Row) string {
	for _, target := range row.Targets {
		if target.baseline != nil {
			baseline, label := target.baseline(s, row)
			return roughContrast(row, s.series(row, ours), baseline, label)
		}
	}
	return ""
}}

// againstRaw ignores the spread. The ways of adding take turns within a round, so a slow round slows them all.
func againstRaw(way Way) remark {
	return remark{way.label + " is", func(s *Sheet, row Row) string {
		return contrast(row, s.series(row, way.Metric), s.series(row, Raw.Metric), Raw.label)
	}}
}

// roughContrast also warns when the rounds of the two figures overlap, since another run could then rank them the other way.
func roughContrast(row Row, own, other Series, label string) string {
	words := contrast(row, own, other, label)
	if words == "" || slices.Min(own.Values) > slices.Max(other.Values) || slices.Max(own.Values) < slices.Min(other.Values) {
		return words
	}
	return words + ", within the noise"
}

// contrast says how own differs from other, as in "21% faster than River". It returns "" if either is missing.
func contrast(row Row, own, other Series, label string) string {
	if own.Values == nil || other.Values == nil || Median(other.Values) == 0 {
		return ""
	}
	if !own.Run.Equal(other.Run) {
		label += " " + otherRunMark
	}
	above, below, times := "faster than", "slower than", "as fast as"
	if row.Cost {
		above, below, times = "higher than", "lower than", "as high as"
	}
	ratio := Median(own.Values) / Median(other.Values)
	switch percent := math.Round(100 * (ratio - 1)); {
	case percent >= 100:
		return fmt.Sprintf("%.1f times %s %s", ratio, times, label)
	case percent > 0:
		return fmt.Sprintf("%.0f%% %s %s", percent, above, label)
	case percent < 0:
		return fmt.Sprintf("%.0f%% %s %s", -percent, below, label)
	}
	return "level with " + label
}
