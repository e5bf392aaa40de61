package send

import (
	"fmt"
	"slices"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// chain holds the batch positions of one key's unsent messages, in order.
type chain struct {
	pending []int
	// stalled is the last round in which a message of the chain was not acknowledged.
	stalled int
}

// topicKey is a key of one topic. A batch may mix topics, and the same key in
// another topic has an order of its own.
type topicKey struct{ topic, key string }

// TopicOf returns what tells the topics of a batch apart. An exclusive topic is never
// mixed with others, whatever a middleware has written into its messages.
func TopicOf(msg *pgoutbox.Message, exclusive bool) string {
	if exclusive {
		return ""
	}
	return msg.Topic
}

// batch is the state of one flush.
type batch struct {
	msgs      []*pgoutbox.Message
	addresses []address
	errs      []error
	chains    []*chain
	// chainOf is nil at the positions that are delivered or failed.
	chainOf []*chain
	// outages and follows are nil if the target is fixed. follows has each message's [Parcel.follows].
	outages *outages
	follows []*sending
	round   int
	// width limits the size of a round. It shrinks to find the cause of a shared
	// error, and grows back.
	width int
}

func newBatch(msgs []*pgoutbox.Message, topicOf func(*pgoutbox.Message) string, targets Targets, exclusive bool) *batch {
	b := &batch{
		msgs: msgs, addresses: make([]address, len(msgs)), errs: make([]error, len(msgs)),
		chainOf: make([]*chain, len(msgs)), outages: targets.outages, width: MaxRound,
	}
	if targets.IsRouted() {
		b.follows = make([]*sending, len(msgs))
	}
	byKey := map[topicKey]*chain{}
	for i, msg := range msgs {
		key := topicKey{topicOf(msg), msg.Key}
		c := byKey[key]
		if c == nil {
			c = &chain{}
			b.chains = append(b.chains, c)
			if msg.Key != "" || exclusive {
				byKey[key] = c
			}
		}
		if b.follows != nil && len(c.pending) > 0 {
			last := c.pending[len(c.pending)-1]
			b.follows[i] = new(sendingOf(msgs[last], b.addresses[last].target))
		}
		c.pending, b.chainOf[i], b.addresses[i] = append(c.pending, i), c, targets.addressOf(msg)
	}
	return b
}

// parcel wraps a message for the next round. One that has no target is settled already.
func (b *batch) parcel(i int) *Parcel {
	p := &Parcel{Message: b.msgs[i], Target: b.addresses[i].target, index: i, chain: b.chainOf[i]}
	if b.follows != nil {
		p.follows = b.follows[i]
	}
	if err := b.addresses[i].err; err != nil {
		p.Settle(err)
	}
	return p
}

// pickByKey returns the next round, grouped by key.
func (b *batch) pickByKey(pipelines func(*Parcel) bool) []*Parcel {
	var parcels []*Parcel
	for _, c := range b.chains {
		for n, i := range c.pending {
			if len(parcels) == b.width {
				return parcels
			}
			p := b.parcel(i)
			parcels = append(parcels, p)
			if n+1 == len(c.pending) || !b.addresses[i].sameAs(b.addresses[c.pending[n+1]]) || !pipelines(p) {
				break
			}
		}
	}
	return parcels
}

// pickInOrder returns the next round of an exclusive topic, where no message may pass
// another: the round ends at the first one that has to wait, or has another target.
func (b *batch) pickInOrder(pipelines func(*Parcel) bool) []*Parcel {
	var parcels []*Parcel
	latest := map[*chain]*Parcel{}
	for i, c := range b.chainOf {
		if c == nil {
			continue
		}
		if len(parcels) == b.width || latest[c] != nil && !pipelines(latest[c]) ||
			len(parcels) > 0 && !b.addresses[i].sameAs(b.addresses[parcels[0].index]) {
			break
		}
		latest[c] = b.parcel(i)
		parcels = append(parcels, latest[c])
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
		err := p.answer(unsettled)
		if err == nil {
			p.chain.pending, b.chainOf[p.index] = p.chain.pending[1:], nil
			delivered = true
			continue
		}
		p.chain.stalled = b.round
		if !stands(err, len(parcels)) {
			shared = true
			continue
		}
		if b.outages != nil {
			err = b.outages.snooze(p.Target, err)
		}
		b.fail(p.chain, err)
		// What the user's function says of one message says nothing of the broker.
		if isOutage(err) && b.addresses[p.index].err == nil {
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
		err = verdict.Attach(fmt.Errorf("held back: message %d of the same key failed", b.msgs[first].ID),
			verdict.Verdict{Untried: true})
	}
	for _, i := range c.pending[1:] {
		b.errs[i], b.chainOf[i] = err, nil
	}
	c.pending = nil
}
