package rules

import "slices"

const (
	// mostRemembered is how many lost batches a topic knows again. Its workers can each lose one.
	mostRemembered = 64
	// ceilingPasses is how many batches must commit before the ceiling doubles.
	ceilingPasses = 32
)

// unsettled keeps a batch from being delivered for ever, if it is always lost before it
// commits. A proxy may limit how long a transaction lasts, or the server how much it
// writes to temporary files, and the library cannot change those. A smaller batch gets
// through. One loss is an accident, so it takes a second of the same batch.
type unsettled struct {
	// firsts has the first message of each batch that was lost lately.
	firsts []int64
	// ceiling caps every batch, unless it is 0. settled counts the commits under it.
	ceiling, settled int
}

// Lost is [Topic.Record]'s companion for a batch that was flushed, and could not be
// committed. first is the id of its first message.
func (t *Topic) Lost(first int64, rows int) {
	u := &t.unsettled
	if !slices.Contains(u.firsts, first) {
		u.firsts = append(u.firsts[max(len(u.firsts)-mostRemembered+1, 0):], first)
	} else if rows > 1 {
		u.ceiling, u.settled = rows/2, 0
	}
}

func (u *unsettled) noteCommit() {
	if u.settled++; u.settled == ceilingPasses {
		u.ceiling, u.settled = doubled(u.ceiling), 0
	}
}
