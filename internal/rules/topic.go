package rules

import (
	"math"
	"time"
)

const (
	// probeSize is how many retries a pass takes while they keep failing.
	probeSize = 8
	// mostCrowdedOut is how many passes in a row may be too full for their retries.
	mostCrowdedOut = 3
	// hangShare is how many timeouts' time new messages get to themselves after one.
	hangShare = 3
	// leastReach and mostReach bound how many messages may fail alone in a row before
	// splitting gives up. It doubles each time that it does.
	leastReach, mostReach = 2, 32
)

// standing is how a topic's last passes went.
type standing uint8

const (
	// untried has neither delivered nor failed yet.
	untried standing = iota
	// delivering delivered something in the last pass that got an answer.
	delivering
	// failing has delivered nothing since its last failure. New messages still go at
	// once, but retries wait for the next step.
	failing
	// probing is failing, with the pass of a step under way.
	probing
)

// Topic is what the rules remember from one pass to the next. The zero value is
// ready. Forgetting it is safe, and only costs some failed calls.
type Topic struct {
	standing standing
	// steps counts the steps since the last delivery. The next may begin at nextStep.
	steps     int
	nextStep  time.Time
	reach     int
	sizes     sizes
	unsettled unsettled

	// crowdedOut counts the passes in a row that had too little room for their retries.
	crowdedOut int
	// newestFirst alternates, so that a retry which has just come due does not wait
	// for a crowd of overdue ones, nor they for ever.
	newestFirst bool
	// hangsUntil is set while a message that timed out may be among the retries.
	// Until that time, they get only the passes that have nothing else to do.
	hangsUntil time.Time
}

// Turn says where a pass takes its retries.
type Turn uint8

const (
	// RetriesLast fill the room that new messages leave.
	RetriesLast Turn = iota
	// RetriesFirst get up to half the batch, and new messages the rest.
	RetriesFirst
	// RetriesIfIdle go only if there is no new message.
	RetriesIfIdle
	// RetriesAlone go first, and new messages only if there is no retry.
	RetriesAlone
)

// Caller says who makes a pass.
type Caller uint8

const (
	// Subscriber makes pass after pass, so the rules set its pace.
	Subscriber Caller = iota
	// User calls ProcessMessages at a pace of their own. Each call is a step.
	User
	// FreshOnly is a Subscriber's pass that takes no retries, as most under a pattern
	// do. It leaves each step to a pass that does.
	FreshOnly
	// DetachedCall takes nothing. It only stores the result of a call that has ended.
	DetachedCall
)

// Plan is what one pass may take.
type Plan struct {
	// Rows caps the batch, Retries the retries in it, and Parked the messages
	// that it takes from behind holds.
	Rows, Retries, Parked int
	// Places caps the retries and the messages of slow keys together. See [Shares].
	Places int
	// KeysAtOnce is how many keys should share the parked messages, or 0 if one may have them all.
	// A key's calls go one after another and stop at the first slow one, so one key would leave most places idle.
	KeysAtOnce  int
	Turn        Turn
	NewestFirst bool
	// RetriesAt is when to come back for the retries, if this pass may take none.
	// It is zero if another pass is trying them now.
	RetriesAt time.Time

	caller   Caller
	charging charging
	reach    int
	// afterFailures says that nothing has been delivered since the topic's last failure.
	afterFailures bool
	// probe says that this pass has set the standing to probing.
	probe bool
}

// Plan begins a pass. It must be ended with [Topic.Record], whatever happens.
func (t *Topic) Plan(caller Caller, now time.Time) Plan {
	p := Plan{Places: math.MaxInt32, caller: caller, charging: chargeOne, reach: max(t.reach, leastReach), NewestFirst: t.newestFirst}
	p.afterFailures = t.standing == failing || t.standing == probing
	if t.sizes.apply(&p); t.unsettled.ceiling > 0 {
		p.Rows = min(p.Rows, t.unsettled.ceiling)
	}
	switch {
	case t.standing == delivering:
		p.charging = chargeProbe
	case t.standing == untried || caller == User:
	case t.standing == probing && caller == Subscriber:
		p.Retries, p.charging = 0, chargeNobody
	case now.Before(t.nextStep):
		p.Retries, p.charging, p.RetriesAt = 0, chargeNobody, t.nextStep
	case caller == Subscriber:
		t.standing, p.probe = probing, true
	case caller == FreshOnly:
		p.charging = chargeNobody
	}
	if caller == FreshOnly {
		p.Retries = 0
	}

	switch hangs, starved := !t.hangsUntil.IsZero(), t.crowdedOut >= mostCrowdedOut; {
	case hangs && starved && now.After(t.hangsUntil):
		p.Turn = RetriesAlone
	case hangs:
		p.Turn = RetriesIfIdle
	case starved:
		p.Turn = RetriesFirst
	}
	return p
}

// Backlog is what a claim saw of the topic's retries.
type Backlog uint8

const (
	// Unseen is for a pass that did not get to look, or was locked out of some retries.
	Unseen Backlog = iota
	// NoneWaiting says that the topic has no retry at all, due or not.
	NoneWaiting
	// Served says that the retries that were due got their share, if there were any.
	Served
	// CrowdedOut says that new messages left them less than that.
	CrowdedOut
)

// Record ends a pass. b is nil if it flushed nothing.
func (t *Topic) Record(plan Plan, backlog Backlog, b *Batch, now time.Time) {
	if plan.probe && t.standing == probing {
		t.standing = failing
	}
	if plan.caller == FreshOnly && backlog != NoneWaiting {
		backlog = Unseen // It served slow keys at most.
	}
	switch backlog {
	case CrowdedOut:
		t.crowdedOut++
	case Served:
		t.crowdedOut = 0
	case NoneWaiting:
		if t.crowdedOut = 0; now.After(t.hangsUntil) {
			t.hangsUntil = time.Time{}
		}
	}
	if b == nil {
		return
	}

	t.unsettled.noteCommit()
	switch {
	case b.delivered > 0:
		t.standing, t.steps, t.reach = delivering, 0, 0
	case b.failed() && plan.charging != chargeNobody:
		t.standing, t.steps = failing, t.steps+1
		if plan.caller != User {
			t.nextStep = now.Add(b.Policy.StepDelay(t.steps, now))
		}
	}
	if b.BackOff && b.failed() {
		t.reach = min(2*plan.reach, mostReach)
	}
	if b.timedOut != nil {
		t.hangsUntil = now.Add(hangShare * b.timeout)
	}
	if plan.caller != DetachedCall && t.sizes.learn(b) {
		t.newestFirst = !plan.NewestFirst && t.sizes.retries <= probeSize
	}
}
