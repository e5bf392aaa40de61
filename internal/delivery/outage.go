package delivery

import (
	"context"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// A plain error does not say whether the message is bad or the destination is
// down. If every failure cost an attempt, an outage would turn a whole backlog
// into dead letters. So a failure counts as the message's own only once something
// else has got through. If nothing does, one message is charged for them all.

// evidence is what the flushes of one batch have shown about the destination.
type evidence struct {
	// accepted says that the destination has accepted something.
	accepted bool
	// unconfirmed lists the messages that have failed since it last did.
	unconfirmed piece
	// alone counts those of them that failed in a flush of their own.
	alone int
	// outage says that unrelated messages have failed in a row, so the destination
	// is taken to be down now, even if it accepted something earlier in the batch.
	outage bool
}

// destinationAccepted confirms the failures so far as the messages' own.
func (e *evidence) destinationAccepted() { e.accepted, e.unconfirmed, e.alone = true, nil, 0 }

// failedAlone is called when a message has failed in a flush of its own. After
// two in a row it tries one from the far end of the batch, in case the two were
// just bad neighbours. If that fails too, it ends the batch as an outage.
func (d *Delivery) failedAlone(ctx context.Context) {
	e := &d.evidence
	if e.alone++; e.alone < 2 {
		return
	}
	farthest, ok := d.lastFree()
	if !ok {
		return
	}
	// On an exclusive topic no message may go ahead of its turn.
	if e.alone == 2 && !d.Batch.Exclusive {
		d.try(ctx, piece{farthest})
	}
	if e.alone >= 2 {
		e.outage = true
		d.haltAndBackOff(0)
	}
}

// lastFree finds the last message that could be flushed now without overtaking
// another of its key.
func (d *Delivery) lastFree() (position int, ok bool) {
	taken := map[string]bool{}
	for i := range d.fates {
		if key := d.Batch.Rows[i].Key; d.mayGo(i) && !taken[key] {
			position, ok, taken[key] = i, true, inOrder(key, d.Batch.Exclusive)
		}
	}
	return position, ok
}

// chargeOneIfOutage runs after the last flush. If the destination may be down,
// it takes back the blame from all the unconfirmed failures but one. That is the
// one with the fewest attempts, so a long outage spreads its charges evenly.
func (d *Delivery) chargeOneIfOutage() {
	e, rows := &d.evidence, d.Batch.Rows
	if len(e.unconfirmed) == 0 || e.accepted && !e.outage {
		return
	}
	charged := slices.MinFunc(e.unconfirmed, func(a, b int) int { return int(rows[a].Attempts) - int(rows[b].Attempts) })
	for _, i := range e.unconfirmed {
		switch {
		case i == charged:
		case verdict.Of(d.causes[i]).After > 0:
			d.fates[i] = postponed
		default:
			d.fates[i] = undecided
		}
	}
	if len(e.unconfirmed) > 1 {
		d.backOff = true
		d.Topic.retriesFailed.Store(slices.ContainsFunc(e.unconfirmed, func(i int) bool { return rows[i].Waited }))
	}
}

// destinationWorks reports whether the batch showed the destination to be up.
// A permanent refusal shows that as well as a success does.
func (d *Delivery) destinationWorks(counts Counts) bool {
	onlyRefusals := counts.Dead > 0 && len(d.evidence.unconfirmed) == 0 && !d.backOff
	return d.evidence.accepted || onlyRefusals
}

// ending sums up a batch that was settled.
func (d *Delivery) ending(counts Counts) Ending {
	switch e := &d.evidence; {
	case d.backOff:
		return DestinationFailed
	case e.accepted:
		return Working
	case counts.Dead+counts.Retried == 0: // Nothing moved, so the next batch would be the same.
		return DestinationFailed
	case len(e.unconfirmed) == 1:
		return OneFailed
	default:
		return Working
	}
}
