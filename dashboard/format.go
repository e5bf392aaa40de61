package dashboard

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// digits returns a number as it goes into an address.
func digits(n int64) string { return strconv.FormatInt(n, 10) }

// number groups thousands.
func number(n int64) string {
	text := digits(n)
	for at := len(text) - 3; at > 0 && text[at-1] != '-'; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func count(c pgoutbox.Count) string {
	if c.Capped {
		return number(c.N) + "+"
	}
	return number(c.N)
}

func sum(counts ...pgoutbox.Count) (total pgoutbox.Count) {
	for _, c := range counts {
		total = pgoutbox.Count{N: total.N + c.N, Capped: total.Capped || c.Capped}
	}
	return total
}

// counted returns "1 key" or "2 keys".
func counted(c pgoutbox.Count, noun string) string {
	if c.N != 1 || c.Capped {
		noun += "s"
	}
	return count(c) + " " + noun
}

func exactly(n int64, noun string) string { return counted(pgoutbox.Count{N: n}, noun) }

// duration keeps the two largest units.
func duration(d time.Duration) string {
	const day = 24 * time.Hour
	pair := func(large, small time.Duration, largeUnit, smallUnit string) string {
		if rest := d % large / small; rest > 0 {
			return fmt.Sprintf("%d%s %d%s", d/large, largeUnit, rest, smallUnit)
		}
		return fmt.Sprintf("%d%s", d/large, largeUnit)
	}
	switch {
	case d >= day:
		return pair(day, time.Hour, "d", "h")
	case d >= time.Hour:
		return pair(time.Hour, time.Minute, "h", "m")
	case d >= time.Minute:
		return pair(time.Minute, time.Second, "m", "s")
	case d >= time.Second || d < time.Millisecond:
		return fmt.Sprintf("%ds", max(0, d/time.Second))
	default:
		return fmt.Sprintf("%dms", d/time.Millisecond)
	}
}

func relative(age time.Duration) string {
	switch {
	case age.Abs() < time.Second:
		return "now"
	case age < 0:
		return "in " + duration(-age)
	default:
		return duration(age) + " ago"
	}
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 MST") }

func size(payload []byte) string {
	switch n := len(payload); {
	case n >= 1<<20:
		return fmt.Sprintf("%.1f MiB", float64(n)/(1<<20))
	case n >= 1<<10:
		return fmt.Sprintf("%.1f KiB", float64(n)/(1<<10))
	default:
		return exactly(int64(n), "byte")
	}
}

const (
	excerptBytes = 200
	maxTextShown = 64 << 10
	maxHexShown  = 4 << 10
)

// head returns at most limit bytes, and does not cut a character in two.
func head(b []byte, limit int) []byte {
	if len(b) <= limit {
		return b
	}
	end := limit
	for end > limit-utf8.UTFMax+1 && !utf8.RuneStart(b[end]) {
		end--
	}
	return b[:end]
}

// excerpt fits text into a table's cell.
func excerpt(text string) string {
	start := head([]byte(text), excerptBytes)
	short := humantext.Line(strings.Join(strings.Fields(string(start)), " "))
	if len(start) < len(text) {
		short += "…"
	}
	return short
}

func isText(b []byte) bool { return utf8.Valid(b) && bytes.IndexByte(b, 0) < 0 }

// preview is the excerpt of a payload.
func preview(payload []byte) string {
	if start := head(payload, 2*excerptBytes); isText(start) {
		return excerpt(string(start))
	}
	return size(payload) + " of binary data"
}

// payloadView is a payload made readable.
type payloadView struct {
	Kind, Text string
	Cut        bool
}

func viewPayload(payload []byte) payloadView {
	shown := head(payload, maxTextShown)
	if !isText(shown) {
		shown = shown[:min(len(shown), maxHexShown)]
		return payloadView{Kind: "Binary", Text: hex.Dump(shown), Cut: len(shown) < len(payload)}
	}
	view := payloadView{Kind: "Text", Text: string(shown), Cut: len(shown) < len(payload)}
	// Indenting grows with the square of the depth, which the brackets bound.
	brackets := bytes.Count(shown, []byte("[")) + bytes.Count(shown, []byte("{"))
	var indented bytes.Buffer
	if !view.Cut && brackets*len(shown) <= 1<<24 && json.Indent(&indented, shown, "", "  ") == nil {
		view.Kind, view.Text = "JSON", indented.String()
	}
	return view
}
