package send

import (
	"fmt"
	"slices"

	"github.com/pgoutbox/pgoutbox"
)

// chain holds the batch positions of one key's unsent messages, in order.
type chain struct {
	pending []int
	// stalled is the last round in which a message of the chain was not acknowledged.
	stalled int
}

// batch is the state of one flush.
type batch struct {
	msgs   []*pgoutbox.Message
	errs   []error
	chains []*chain
	// chainOf is nil at the positions that are delivered or failed.
	chainOf []*chain
	round   int
	// width limits the size of a round. It shrinks to find the cause of a shared
	// error, and grows back.
	width int
}

func newBatch(msgs []*pgoutbox.Message, exclusive bool) *batch {
	b := &batch{msgs: msgs, errs: make([]error, len(msgs)), chainOf: make([]*chain, len(msgs)), width: MaxRound}
	byKey := map[string]*chain{}
	for i, msg := range msgs {
		c := byKey[msg.Key]
		if c == nil {
			c = &chain{}
			b.chains = append(b.chains, c)
			if msg.Key != "" || exclusive {
				byKey[msg.Key] = c
			}
		}
		c.pending, b.chainOf[i] = append(c.pending, i), c
	}
	return b
}

// pickByKey returns the next round, grouped by key.
func (b *batch) pickByKey(pipelines func(*pgoutbox.Message) bool) []*Parcel {
	var parcels []*Parcel
	for _, c := range b.chains {
		for _, i := range c.pending {
			if len(parcels) == b.width {
				return parcels
			}
			parcels = append(parcels, &Parcel{Message: b.msgs[i], index: i, chain: c})
			if len(c.pending) == 1 || !pipelines(b.msgs[i]) {
				break
			}
		}
	}
	return parcels
}

// pickInOrder returns the next round of an exclusive topic, where no message
// may pass another: the round ends at the first one that has to wait.
func (b *batch) pickInOrder(pipelines func(*pgoutbox.Message) bool) []*Parcel {
	var parcels []*Parcel
	latest := map[*chain]*pgoutbox.Message{}
	for i, c := range b.chainOf {
		if c == nil {
			continue
		}
		if len(parcels) == b.width || latest[c] != nil && !pipelines(latest[c]) {
			break
		}
		parcels, latest[c] = append(parcels, &Parcel{Message: b.msgs[i], index: i, chain: c}), b.msgs[i]
	}
	return parcels
}

// record applies the answers of a round. Parcels with no answer get unsettled.
func (b *batch) record(parcels []*Parcel, unsettled error) {
	var (
		delivered, shared bool
		outage            error
	)
	b.round++
	for _, p := range parcels {
		if p.chain.stalled == b.round {
			continue
		}
		err := unsettled
		if answer := p.result.Load(); answer != nil {
			err = *answer
		}
		if err == nil {
			p.chain.pending, b.chainOf[p.index] = p.chain.pending[1:], nil
			delivered = true
			continue
		}
		p.chain.stalled = b.round
		if len(parcels) > 1 && IsShared(err) {
			shared = true
			continue
		}
		b.fail(p.chain, err)
		if isOutage(err) {
			outage = err
		}
	}

	if outage != nil && !delivered {
		for _, c := range b.chains {
			b.fail(c, outage)
		}
	}
	b.chains = slices.DeleteFunc(b.chains, func(c *chain) bool { return len(c.pending) == 0 })

	if shared {
		b.width = len(parcels) / 2
	} else {
		b.width = min(2*b.width, MaxRound)
	}
}

// fail ends a chain at its first pending message.
func (b *batch) fail(c *chain, err error) {
	if len(c.pending) == 0 {
		return
	}
	first := c.pending[0]
	b.errs[first], b.chainOf[first] = err, nil
	if !isOutage(err) {
		// Not wrapped: the successors must not inherit a Permanent verdict.
		err = fmt.Errorf("held back: message %d of the same key failed", b.msgs[first].ID)
	}
	for _, i := range c.pending[1:] {
		b.errs[i], b.chainOf[i] = err, nil
	}
	c.pending = nil
}
