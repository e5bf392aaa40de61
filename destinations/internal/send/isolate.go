package send

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox"
)

// With a target per message, one target's trouble must stay its own. A target can
// be in trouble in two ways.
//
// It may refuse, and the broker's package marks that with [TargetDown]. Its messages
// are snoozed, and not tried until its delay is over. Trying again is cheap.
//
// Or it may be silent, as a NATS subject is to a user who may not publish there. To try
// that costs a timeout. So the flush stops waiting early, and the round goes on in the
// background. From then on the target gets one message at a time, as a probe, which no
// flush waits for. An answer that comes in the background is kept until its message
// comes again, so a target that is only slow gets no repeats, and still makes progress.

// silenceStep is the step of [round.goesSilent], which takes two or three of them.
const silenceStep = 400 * time.Millisecond

var errSilent = errors.New("no acknowledgement, though the broker answers")

// runIsolated is [Plan.run] for a flusher with many targets.
func (p Plan) runIsolated(ctx context.Context, parcels []*Parcel, exclusive bool) (unsettled error) {
	outages := p.Targets.outages
	parcels, probes := outages.admit(parcels)
	for _, parcel := range slices.Concat(parcels, probes) {
		parcel.Message = cloneMessage(parcel.Message)
	}
	for _, probe := range probes {
		r := p.start(context.WithoutCancel(ctx), []*Parcel{probe})
		go func() { outages.probed(probe, r.finish(), r.began) }()
	}
	if len(parcels) == 0 {
		return nil
	}

	// The round ends with the flush, unless it has moved to the background by then.
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	untie := context.AfterFunc(ctx, func() { end(context.Cause(ctx)) })
	defer untie()
	r := p.start(life, parcels)
	if r.goesSilent(p.step(ctx, exclusive), p.Ping) {
		open := unanswered(parcels)
		outages.wentSilent(open)
		outages.learn(parcels, nil)
		go func() {
			defer end(nil)
			outages.awaitLate(r, open)
		}()
		return TargetDown(errSilent)
	}
	defer end(nil)
	unsettled = r.finish()
	outages.learn(parcels, unsettled)
	return unsettled
}

// cloneMessage is for a round that may outlast its flush. By then a middleware may have
// reused a payload's buffer or undone its changes, and what is sent still counts as delivered.
func cloneMessage(msg *pgoutbox.Message) *pgoutbox.Message {
	clone := *msg
	clone.Payload, clone.Headers = bytes.Clone(msg.Payload), maps.Clone(msg.Headers)
	return &clone
}

// awaitLate follows a round in the background. It takes in each target's answers once
// they are complete, so that a slow target does not wait for a dead one.
func (o *outages) awaitLate(r *round, open []*Parcel) {
	groups := ByTarget(open)
	for lasts(r, time.After(silenceStep)) {
		groups = slices.DeleteFunc(groups, func(group []*Parcel) bool {
			complete := len(unanswered(group)) == 0
			if complete {
				o.answeredLate(group, nil, r.began)
			}
			return complete
		})
	}
	unsettled := r.finish()
	for _, group := range groups {
		o.answeredLate(group, unsettled, r.began)
	}
}

// step leaves time to notice a silent target before the round or the flush times out.
//
// To stop waiting for a message lets other keys pass it. On an exclusive topic that
// should not happen to one that is merely slow, so there the step has no other limit.
func (p Plan) step(ctx context.Context, exclusive bool) time.Duration {
	step := p.Timeout / 4
	if deadline, ok := ctx.Deadline(); ok {
		step = min(step, time.Until(deadline)/4)
	}
	if exclusive {
		return step
	}
	return min(step, silenceStep)
}
