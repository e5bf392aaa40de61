package report

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

func number(n int64) string { return strconv.FormatInt(n, 10) }

func orDash(s string) string { return cmp.Or(s, "-") }

func excerpt(s string, width int) string { return orDash(terminal.Excerpt(s, width)) }

func durationOrDash(d time.Duration) string {
	if d <= 0 {
		return "-"
	}
	return terminal.Duration(d)
}

func age(now, then time.Time) string {
	if then.IsZero() {
		return "-"
	}
	return terminal.Duration(now.Sub(then))
}

func due(now, at time.Time) string {
	switch {
	case at.IsZero():
		return "-"
	case at.After(now):
		return "in " + terminal.Duration(at.Sub(now))
	default:
		return "now"
	}
}

func timestamp(t time.Time) string { return t.Local().Format(time.RFC3339) }

// paragraphs joins the texts that are not empty with blank lines.
func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(s string) bool { return s == "" }), "\n")
}

// convert never returns nil, so an empty list is [] in JSON.
func convert[From, To any](items []From, fn func(From) To) []To {
	out := make([]To, len(items))
	for i, item := range items {
		out[i] = fn(item)
	}
	return out
}
