package rules

import "time"

// What the rules are told of a message and a flush, and what they answer.

// Group says when in its pass a message is flushed. Groups never share a flush,
// so a retry that fails again cannot fail a new message with it.
type Group uint8

const (
	// Fresh messages have never been tried.
	Fresh Group = iota
	// Retries are messages that failed, or whose key is slow. Each is the first of its key.
	Retries
	// Followers waited behind a retry that has just been delivered.
	Followers
)

// Message is what the rules need to know of a claimed message.
type Message struct {
	ID       int64
	Key      string
	Size     int64
	Attempts int
	// FailingFor is the time since its first failure, or 0.
	FailingFor time.Duration
	Group      Group
	// Parked says that it had been moved behind a hold on its key.
	Parked bool
	// Alone says that it must have a flush to itself.
	Alone bool
}

// InOrder reports whether the messages of a key must go in order. On an
// exclusive topic, those with no key count as the one key "".
func InOrder(key string, exclusive bool) bool { return key != "" || exclusive }

// Piece is a part of a batch, as positions in it, in order.
type Piece []int

// FlushEnd is how a flush ended.
type FlushEnd uint8

const (
	// Returned came back in time.
	Returned FlushEnd = iota
	// TimedOut ran to the flush timeout.
	TimedOut
	// Cancelled was cut short or never made, which is no message's fault.
	Cancelled
	// Crashed was never made, because the last flush of its one message ended the process.
	// That is charged, and nothing more is flushed: another crash would undo the charge.
	Crashed
)

// Outcome is what one flush said of its piece.
type Outcome struct {
	// Err is nil if all of it was delivered.
	Err error
	// Named holds the cause for each message that did not go, by position. It is
	// nil if Err names no message.
	Named map[int]error
	// Unsent is true at the positions that are not named, and yet were not sent.
	Unsent map[int]bool
	// Undone says that the flusher's writes were rolled back. So the messages that
	// it did not name must be flushed again.
	Undone bool
	End    FlushEnd
	Took   time.Duration
}

// State says where a message goes after its pass.
type State uint8

const (
	// Untouched goes back as it was. It was not tried, or is not to blame.
	Untouched State = iota
	// Delivered is removed.
	Delivered
	// Waits steps aside for a delay, and holds back its key.
	Waits
	// Dead becomes a dead letter.
	Dead
	// Detached has a call that is still running, and holds back its key.
	Detached
	// Deferred is of a slow key, and waits untried until there is a place for its call.
	Deferred
)

// HoldsKey reports whether the later messages of the key must wait behind a hold.
func (s State) HoldsKey() bool { return s == Waits || s == Detached || s == Deferred }

// Fate is what becomes of one message.
type Fate struct {
	State State
	// Charged says that it has used up an attempt.
	Charged bool
	Delay   time.Duration
	// Cause is why it did not go, if the flusher said.
	Cause error
}
