package history

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Breach is a way of breaking a guarantee.
type Breach string

// The breaches that [Check] looks for.
const (
	Lost           Breach = "lost"
	Phantom        Breach = "delivered but never committed"
	NotOnce        Breach = "transactional write not exactly once"
	NeedlessRepeat Breach = "duplicate without a cause"
	OutOfOrder     Breach = "out of order"
	Unfenced       Breach = "two holders"
	Starved        Breach = "held up by other keys"
)

const examplesPerBreach = 5

// Report is the checker's verdict. Its counts are of messages, unless named otherwise.
type Report struct {
	Committed, RolledBack int
	// Unknown counts messages whose producer got no answer to its COMMIT.
	// They are also in Committed or RolledBack.
	Unknown   int
	Delivered int
	Dead      int
	// Duplicates counts deliveries beyond each message's first.
	Duplicates int
	// BesideTrouble counts the healthy messages that arrived while other keys of their topic were troubled.
	BesideTrouble int
	Breaches      map[Breach]int

	examples map[Breach][]string
}

// Err describes the breaches, or is nil if there are none.
func (r *Report) Err() error {
	var errs []error
	for _, breach := range slices.Sorted(maps.Keys(r.Breaches)) {
		errs = append(errs, fmt.Errorf("%s: %d", breach, r.Breaches[breach]))
		for _, example := range r.examples[breach] {
			errs = append(errs, errors.New("  "+example))
		}
	}
	return errors.Join(errs...)
}

type checker struct {
	*History
	report *Report
	// deliveries lists, for each message, the flushes in which it was accepted.
	deliveries [][]*Flush
}

// Check verifies a finished run.
func Check(h *History) *Report {
	c := checker{
		History:    h,
		report:     &Report{Breaches: map[Breach]int{}, examples: map[Breach][]string{}},
		deliveries: make([][]*Flush, len(h.Messages)),
	}
	c.collectDeliveries()
	c.checkAtLeastOnce()
	c.checkLedger()
	c.checkDuplicates()
	c.checkOrder()
	c.checkFencing()
	c.checkProgress()
	return c.report
}

func (c *checker) found(breach Breach, format string, args ...any) {
	c.report.Breaches[breach]++
	if len(c.report.examples[breach]) < examplesPerBreach {
		c.report.examples[breach] = append(c.report.examples[breach], fmt.Sprintf(format, args...))
	}
}

func (c *checker) describe(number int) string {
	msg, tx := c.Messages[number], c.txOf(number)
	return fmt.Sprintf("message %d (topic %s, key %q, transaction %d from %v to %v)",
		number, msg.Topic, msg.Key, msg.Tx, tx.Began, tx.Ended)
}

func (f *Flush) String() string {
	return fmt.Sprintf("flush of %s by %s at %v (token %d)", f.Topic, f.Process, f.Began, f.Token)
}
