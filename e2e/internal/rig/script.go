package rig

import (
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
)

// The steps in this file are for scripts that run in the test's own goroutine.

// Open has a producer add count messages to topic, and leaves the transaction
// open. It also returns the last message's number.
func (n *Node) Open(topic string, count int) (*Tx, int) {
	n.rig.t.Helper()
	msgs := slices.Repeat([]wire.Message{{Topic: topic}}, count)
	tx, err := n.Begin(msgs)
	n.rig.must(err)
	return tx, msgs[count-1].Number
}

// Add is Open and a commit.
func (n *Node) Add(topic string, count int) int {
	n.rig.t.Helper()
	tx, last := n.Open(topic, count)
	n.rig.must(tx.Commit())
	return last
}

// AddKeys commits one message for each of keys, and returns the last one's number.
func (n *Node) AddKeys(topic string, keys ...string) int {
	n.rig.t.Helper()
	msgs := make([]wire.Message, len(keys))
	for i, key := range keys {
		msgs[i] = wire.Message{Topic: topic, Key: key}
	}
	tx, err := n.Begin(msgs)
	n.rig.must(err)
	n.rig.must(tx.Commit())
	return msgs[len(msgs)-1].Number
}

// AwaitDelivery waits until a flush with the message has committed, and returns that flush.
func (r *Rig) AwaitDelivery(number int) (delivery history.Flush) {
	r.t.Helper()
	r.Await("a message's delivery", func(h *history.History) bool {
		for _, flush := range h.Flushes {
			if flush.Acked && slices.ContainsFunc(flush.Offers, func(o history.Offer) bool { return o.Number == number }) {
				delivery = flush
				return true
			}
		}
		return false
	})
	return delivery
}

// FreezeHolderInFlush freezes the holder of an exclusive topic inside a flush,
// until a standby has delivered a later message. Then it lets that flush return
// success. It returns the time from the freeze to the standby's delivery.
func (r *Rig) FreezeHolderInFlush(topic string) time.Duration {
	r.t.Helper()
	producer, holder := r.Producer(), r.Consumer()
	stall := r.StallNextFlush()
	producer.Add(topic, 3)
	r.Await("the holder's flush", func(h *history.History) bool { return len(h.Flushes) > 0 })

	var delivery history.Flush
	freeze := r.Fault(history.Fault{Kind: "freeze", Process: holder.Process(), Severs: true}, func() {
		holder.Freeze()
		r.Consumer()
		delivery = r.AwaitDelivery(producer.Add(topic, 3))
		holder.Thaw()
	})
	stall.Release()
	holder.Stop() // waits for the flush, and for its commit to succeed or fail
	r.AwaitDelivery(producer.Add(topic, 3))
	return delivery.Began - freeze.Began
}
