// Package history describes what happened in a run of producers and consumers,
// and checks it against the outbox's guarantees.
package history

import (
	"cmp"
	"math"
	"time"
)

// Instant is the time since the run began. One recorder hands out instants,
// never the same one twice, so they also put all events in one order.
type Instant = time.Duration

const never Instant = math.MaxInt64

// History is everything that the checker reads.
type History struct {
	Topics map[string]Topic
	// Messages, Txs, Flushes and Calls are in the order of recording, and are
	// referred to by index. A message's index is its number.
	Messages    []Message
	Txs         []Tx
	Flushes     []Flush
	Calls       []Call
	Faults      []Fault
	LeaseLosses []LeaseLoss
	CutWrites   []CutWrite
	// Relieved is when the troubled keys turned healthy, or 0 if they have not.
	Relieved Instant

	// Ledger and Dead are read from the database once the run is over.
	Ledger []Entry
	Dead   map[int]bool
}

// Topic says how a topic is consumed.
type Topic struct {
	Exclusive bool
	// Pattern, unless it is empty, is what consumers subscribe to in place of the topic. The topics of
	// one pattern share a flusher, so they must agree on Ledger and Detaches.
	Pattern string
	// Ledger makes each flush write an [Entry] through its transaction.
	Ledger bool
	// Retries gives the topic a retry policy, and lets the destination refuse single messages.
	Retries bool
	// Detaches has the topic flushed with one call per message, and lets a slow
	// call outlast its batch. Each call is then a [Flush] of its own.
	Detaches bool
	// Troubled has the keys that the destination treats badly, from the start of the
	// run until [History.Relieved]. Such a topic retries without limit, so that its
	// trouble cannot end in dead letters. Its other keys are called healthy.
	Troubled map[string]Trouble
	// Neighbour is for a topic with no troubled keys, in a pattern that has some. Its
	// messages must arrive while the trouble lasts, as those of healthy keys must.
	Neighbour bool
	// MostRetriesAhead bounds [History.RetriesAhead], unless it is 0. Set it only for
	// a topic with one flush at a time: while one of several is stalled with a healthy
	// message, the others rightly go on retrying.
	MostRetriesAhead int
}

// Trouble is what the destination does to the messages of a key.
type Trouble string

// The kinds of trouble. Slow and Hung need a topic that detaches.
const (
	Failing Trouble = "failing" // each try is refused
	Snoozed Trouble = "snoozed" // each try is told to come back later
	Slow    Trouble = "slow"    // some calls take long, and some of those then fail
	Hung    Trouble = "hung"    // no call is answered
)

// Message is one message that a producer was asked to add.
type Message struct {
	Tx    int
	Topic string
	Key   string
}

// Outcome is what a producer knows of its transaction.
type Outcome int

// A transaction is RolledBack until COMMIT is sent, and Unknown until the answer arrives.
const (
	RolledBack Outcome = iota
	Unknown
	Committed
)

// Tx is a producer's transaction. Began is before its first add, and Ended
// after the answer to its COMMIT.
type Tx struct {
	Began, Ended Instant
	Outcome      Outcome
	// Gathered says that it was the client's own, which sends its messages with its COMMIT.
	Gathered bool
	// Stored says that the transaction's business row was there at the end.
	Stored bool
}

// Offer is one message of a flush.
type Offer struct {
	// Number is negative for a payload that no producer wrote.
	Number   int
	Attempts int
	Accepted bool
}

// Flush is one call of a flusher, as the destination saw it.
type Flush struct {
	Process string
	// Topic is the pattern, if the batch mixes topics.
	Topic  string
	Token  int64
	Offers []Offer
	// Began is after the claim, and Answered before the commit.
	Began, Answered Instant
	// Failed says that the flusher's error undoes even the accepted offers.
	Failed bool
	// Acked says that the consumer saw the removal commit.
	Acked bool
}

// Call is the time that a message of a slow or hung key spent waiting for the
// destination to look at it. If its consumer waited that out, a [Flush] follows.
// So a message whose consumer died in the call has not been delivered.
type Call struct {
	Process string
	Number  int
	// Ended is 0 while the call runs, and for good if its process was killed.
	Began, Ended Instant
	// Detached is when the call was seen in the outbox's table of detached calls, or 0.
	Detached Instant
}

// Entry is a flush's committed write. The ledger lists entries in the order of writing.
type Entry struct {
	Process string
	Token   int64
	Numbers []int
}

// Fault is one injected fault.
type Fault struct {
	Kind string
	// Process is empty for a fault that affects all of them.
	Process      string
	Began, Ended Instant
	// Severs says that the fault can end a process or one of its connections.
	Severs bool
}

// LeaseLoss is a consumer's report that it lost an exclusive topic.
type LeaseLoss struct {
	Process, Topic string
	At             Instant
}

// CutWrite is a consumer's report that its own shutdown cancelled a write to the ledger.
// That is a failed flush which the destination never sees. pgx closes the connection of a
// cancelled statement, so the earlier flushes of the same batch are undone with it.
type CutWrite struct {
	Process, Topic string
	At             Instant
}

// OrderKey names the messages of a topic that a failure of one with this key
// holds back. The unkeyed messages of a shared topic have no order.
func (t Topic) OrderKey(key string) (_ string, ordered bool) {
	if t.Exclusive && !t.Retries {
		// No single message fails, so none is overtaken by another key.
		return "", true
	}
	return key, t.Exclusive || key != ""
}

// NearTrouble reports whether the topic has troubled keys, or is the neighbour of one that has.
func (t Topic) NearTrouble() bool { return len(t.Troubled) > 0 || t.Neighbour }

// Subscription returns the pattern of a topic that has one. It returns any other name as it is.
func (h *History) Subscription(name string) string { return cmp.Or(h.Topics[name].Pattern, name) }

// Mixed counts the messages that a pattern delivered in batches of several topics.
func (h *History) Mixed(pattern string) (messages int) {
	for _, flush := range h.Flushes {
		if flush.Topic != pattern || !flush.Acked {
			continue
		}
		for _, offer := range flush.Offers {
			if offer.Accepted {
				messages++
			}
		}
	}
	return messages
}

func (h *History) known(number int) bool { return number >= 0 && number < len(h.Messages) }

// TroubleOf returns the trouble of a message's key, which is empty for a healthy one.
func (h *History) TroubleOf(number int) Trouble {
	if !h.known(number) {
		return ""
	}
	msg := h.Messages[number]
	return h.Topics[msg.Topic].Troubled[msg.Key]
}

func (h *History) txOf(number int) Tx { return h.Txs[h.Messages[number].Tx] }

// committed settles an unknown outcome by the business row.
func (tx Tx) committed() bool {
	return tx.Outcome == Committed || tx.Outcome == Unknown && tx.Stored
}
