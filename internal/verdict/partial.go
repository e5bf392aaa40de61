package verdict

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
)

// Partial is the error of a flush that names the messages that failed. It says
// that the others were delivered.
type Partial struct {
	// byID holds the cause for each failed message.
	byID map[int64]error
	// ids lists the keys of byID in the order they were named. It is never empty.
	ids []int64
}

func (p *Partial) Error() string {
	first := fmt.Sprintf("message %d: %v", p.ids[0], p.byID[p.ids[0]])
	if len(p.ids) == 1 {
		return first
	}
	return fmt.Sprintf("%d messages failed; %s", len(p.ids), first)
}

// Unwrap returns the causes, so that errors.Is finds any of them.
func (p *Partial) Unwrap() []error {
	causes := make([]error, len(p.ids))
	for i, id := range p.ids {
		causes[i] = p.byID[id]
	}
	return causes
}

// Failed returns the cause per message id if err is, or wraps, a Partial.
// It does not look inside a joined error: there something else failed too, and
// the messages that are not named cannot be taken as delivered.
func Failed(err error) (map[int64]error, bool) {
	switch e := err.(type) { //nolint:errorlint // errors.As would look inside joined errors.
	case nil:
		return nil, false
	case *Partial:
		return e.byID, true
	case *judged: // A verdict on the whole applies to each cause.
		causes, ok := Failed(e.error)
		withVerdict := make(map[int64]error, len(causes))
		for id, cause := range causes {
			withVerdict[id] = Attach(cause, e.verdict)
		}
		return withVerdict, ok
	default:
		return Failed(errors.Unwrap(err))
	}
}

// Collector builds a [Partial]. The zero value is ready, and safe for concurrent use.
type Collector struct {
	mu     sync.Mutex
	failed Partial
}

var errNoCause = errors.New("the flusher named the message as failed, and gave no cause")

// Add names a message as failed. The first cause given for a message stands.
func (c *Collector) Add(id int64, cause error) {
	if cause == nil {
		cause = errNoCause
	}
	cause = Usable(cause)
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, named := c.failed.byID[id]; named {
		return
	}
	if c.failed.byID == nil {
		c.failed.byID = map[int64]error{}
	}
	c.failed.byID[id] = cause
	c.failed.ids = append(c.failed.ids, id)
}

// Err returns a Partial of the messages named so far, or nil if there are none.
func (c *Collector) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.failed.ids) == 0 {
		return nil
	}
	return &Partial{byID: maps.Clone(c.failed.byID), ids: slices.Clone(c.failed.ids)}
}
