package dashboard

import (
	"fmt"
	"strings"
	"time"
)

// Charts are SVG paths in a 1000 by 100 box, which the page stretches to fit.
const chartWidth, chartHeight = 1000, 100

// series picks one topic's level, or the total, out of a sample.
type series func(sample) level

func allTopics(s sample) level { return s.total }

func oneTopic(topic string) series { return func(s sample) level { return s.levelOf(topic) } }

type chart struct {
	Kind, Title, Meaning string
	Now, Top, Middle     string
	Span, HalfSpan       string
	plot
	// Readouts has a line of "x|time|value" per point, for the pointer.
	Readouts string
}

type plot struct{ Line, Area string }

// charts returns the backlog chart and the lag chart. history is never empty.
func charts(history []sample, pick series) []chart {
	backlogTop := roundCount(peak(history, backlogOf(pick)))
	backlog := chart{
		Kind: "backlog", Title: "Backlog", Meaning: "Ready, retrying and held back",
		Top: number(backlogTop), Middle: number(backlogTop / 2),
	}
	backlog.draw(history, backlogOf(pick), backlogTop, func(s sample) string { return count(pick(s).backlog) })

	lagOf := func(s sample) int64 { return int64(pick(s).lag) }
	lagTop := roundDuration(time.Duration(peak(history, lagOf)))
	lag := chart{
		Kind: "lag", Title: "Lag", Meaning: "Age of the oldest ready message",
		Top: duration(lagTop), Middle: duration(lagTop / 2),
	}
	lag.draw(history, lagOf, int64(lagTop), func(s sample) string { return duration(pick(s).lag) })
	return []chart{backlog, lag}
}

func sparkline(history []sample, pick series) plot {
	// With no axis to tell, a handful of messages must not look like a surge.
	const leastTop = 50
	history = thin(history, history[len(history)-1].at)
	return trace(history, backlogOf(pick), max(leastTop, peak(history, backlogOf(pick))))
}

func backlogOf(pick series) func(sample) int64 {
	return func(s sample) int64 { return pick(s).backlog.N }
}

func (c *chart) draw(history []sample, value func(sample) int64, top int64, label func(sample) string) {
	latest, span := history[len(history)-1], spanOf(history)
	c.Now, c.Span, c.HalfSpan = label(latest), duration(span), duration(span/2)
	c.plot = trace(history, value, top)
	var readouts strings.Builder
	for _, s := range history {
		age := latest.at.Sub(s.at)
		fmt.Fprintf(&readouts, "%.0f|%s ago|%s\n", xOf(age, span), duration(age.Round(time.Second)), label(s))
	}
	c.Readouts = readouts.String()
}

// trace breaks the line where readings are missing, instead of inventing them.
func trace(history []sample, value func(sample) int64, top int64) plot {
	const gap = 3 * recordEvery
	now, span := history[len(history)-1].at, spanOf(history)
	var line, area strings.Builder
	for start := 0; start < len(history); {
		var points strings.Builder
		end := start
		for ; end < len(history) && (end == start || history[end].at.Sub(history[end-1].at) <= gap); end++ {
			y := chartHeight * (1 - float64(value(history[end]))/float64(top))
			fmt.Fprintf(&points, " %.0f,%.1f", xOf(now.Sub(history[end].at), span), y)
		}
		// The closing "h0" turns a lone point into a dot.
		fmt.Fprintf(&line, "M%sh0", &points)
		fmt.Fprintf(&area, "M%.0f,%d%sV%dZ", xOf(now.Sub(history[start].at), span), chartHeight, &points, chartHeight)
		start = end
	}
	return plot{Line: line.String(), Area: area.String()}
}

func xOf(age, span time.Duration) float64 { return chartWidth * (1 - float64(age)/float64(span)) }

// spanOf grows with the history, so that a young one fills the chart too.
func spanOf(history []sample) time.Duration {
	return max(time.Minute, history[len(history)-1].at.Sub(history[0].at)).Round(time.Second)
}

func peak(history []sample, value func(sample) int64) (highest int64) {
	for _, s := range history {
		highest = max(highest, value(s))
	}
	return highest
}

// roundCount returns a round top for an axis, whose half is round too.
func roundCount(n int64) int64 {
	for scale := int64(1); ; scale *= 10 {
		for _, top := range []int64{10, 20, 40, 60} {
			if top*scale >= n {
				return top * scale
			}
		}
	}
}

func roundDuration(d time.Duration) time.Duration {
	for _, unit := range []time.Duration{time.Second, time.Minute, time.Hour} {
		for _, steps := range []int{1, 2, 4, 10, 20, 40} {
			if top := time.Duration(steps) * unit; top >= d {
				return top
			}
		}
	}
	const twoDays = 48 * time.Hour
	return d.Truncate(twoDays) + twoDays
}
