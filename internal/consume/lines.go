package consume

import (
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
)

// line is one of the queues in which a subscription's topics wait for a pass. The lines are
// served in turn. So however many topics are in trouble, a healthy one waits for a few of
// their passes at most. A plain subscription has one topic, and uses aloneLine only.
type line uint8

const (
	// mixedLine has healthy topics with ready messages. They share batches.
	mixedLine line = iota
	// aloneLine has those that need a pass of their own, as for delayed messages. It takes no retries.
	aloneLine
	// suspectLine has topics that may fail a whole batch. They share batches with each other only.
	suspectLine
	// retryLine has topics with retries, and those that need a pass of their own and are backing off or hang.
	retryLine
	lineCount
)

func (l line) troubled() bool { return l >= suspectLine }

const (
	// After a pass for troubled topics that delivered nothing, their lines rest for restShare times
	// as long as it took. Each topic has a backoff, but thousands of them would add up to none.
	restShare    = 3
	shortestRest = 5 * time.Millisecond
)

// lines are a subscription's. The scheduler's lock guards them.
type lines struct {
	// A feed stays in its queue when it no longer belongs there, until its turn comes.
	queues [lineCount][]*feed
	last   line // the one that was served last

	// troubledPasses counts those under way, and restUntil is when the next may start. mostTroubled
	// keeps them from the last worker and the last permit, in case their flushes hang.
	troubledPasses, mostTroubled int
	restUntil                    time.Time
	// halvings says how much smaller than usual the batches of suspects are. They shrink
	// while they fail as a whole, until the topic that is the cause has one to itself.
	halvings int
}

func (ls *lines) add(l line, f *feed) {
	if !f.inLine[l] {
		f.inLine[l], ls.queues[l] = true, append(ls.queues[l], f)
	}
}

// pop returns nil if the line is empty.
func (ls *lines) pop(l line) *feed {
	queue := ls.queues[l]
	if len(queue) == 0 {
		return nil
	}
	f := queue[0]
	f.inLine[l], queue[0], ls.queues[l] = false, nil, queue[1:]
	return f
}

// mayServe is false for a troubled line that is resting, or has all the passes that it may.
func (ls *lines) mayServe(l line, now time.Time) bool {
	return !l.troubled() || !ls.restUntil.After(now) && ls.troubledPasses < ls.mostTroubled
}

// mostTopics is how many of a line's topics the next pass may have. It leaves each
// of the other workers as many.
func (ls *lines) mostTopics(l line, workers int, batchSize int32) int {
	most := min(claim.MostTopics, int(batchSize), (len(ls.queues[l])+workers-1)/workers)
	switch l {
	case mixedLine:
		return most
	case suspectLine:
		return min(most, claim.MostTopics>>ls.halvings)
	default:
		return 1
	}
}

// failedWhole follows a batch of so many topics that failed without naming a message.
func (ls *lines) failedWhole(topics int) {
	for ls.halvings = 0; claim.MostTopics>>ls.halvings > max(topics/2, 1); {
		ls.halvings++
	}
}

// rest follows a pass for troubled topics that took so long, and delivered nothing.
func (ls *lines) rest(took time.Duration, now time.Time) {
	ls.restUntil = now.Add(min(max(restShare*took, shortestRest), dueTolerance))
}
