package terminal

import (
	"fmt"
	"io"
	"math"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

const (
	clearLine   = "\r\x1b[K"
	clearScreen = "\x1b[H\x1b[2J"

	redrawEvery = 100 * time.Millisecond
	logEvery    = 5 * time.Second

	unknownTotal = math.MaxInt64
)

// Progress shows how far a long job has come: on a terminal as one line that
// is redrawn, and elsewhere as a new line every few seconds.
type Progress struct {
	w       io.Writer
	label   string
	total   int64 // or unknownTotal
	redraw  bool
	shownAt time.Time
}

// NewProgress returns the progress of a job that expects to handle total items.
func NewProgress(w io.Writer, label string, total int64) *Progress {
	return &Progress{w: w, label: humantext.Line(label), total: total, redraw: Is(w)}
}

// NewCounter returns the progress of a job of unknown size. A quick one shows nothing.
func NewCounter(w io.Writer, label string) *Progress {
	p := NewProgress(w, label, unknownTotal)
	p.shownAt = time.Now()
	return p
}

// Report shows the running total. It is silent once the job is complete, so a
// job of one batch shows nothing.
func (p *Progress) Report(done int64) {
	gap, prefix, suffix := logEvery, "", "\n"
	if p.redraw {
		gap, prefix, suffix = redrawEvery, clearLine, ""
	}
	if done >= p.total || time.Since(p.shownAt) < gap {
		return
	}
	p.shownAt = time.Now()
	if p.total != unknownTotal {
		suffix = fmt.Sprintf(" of %d (%d%%)%s", p.total, 100*done/p.total, suffix)
	}
	_, _ = fmt.Fprintf(p.w, "%s%s: %d%s", prefix, p.label, done, suffix)
}

// Done takes the progress line off the screen.
func (p *Progress) Done() {
	if p.redraw && !p.shownAt.IsZero() {
		_, _ = io.WriteString(p.w, clearLine)
	}
}

// Frame shows one frame of a view that refreshes. On a terminal it replaces
// the last frame, and elsewhere it follows it.
func Frame(w io.Writer, frame string) error {
	frame = humantext.Block(frame) + "\n"
	if Is(w) {
		frame = clearScreen + frame
	}
	_, err := io.WriteString(w, frame)
	return err
}
