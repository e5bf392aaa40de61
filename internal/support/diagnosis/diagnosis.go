// Package diagnosis judges a topic: what state it is in, why, since when, and what to do
// about it. The statistics and a client's health both get their findings here. The
// command, the dashboard and the metrics only show them, so they cannot disagree.
//
// It reads no database and no clock. Its only lock is a [Tracker]'s.
package diagnosis

import (
	"cmp"
	"slices"
	"strconv"
	"time"
)

// State, Severity and Finding mirror the root package's TopicState, Severity and Finding,
// which document them.
type (
	State    string
	Severity int
	Finding  struct {
		State                  State
		Severity               Severity
		Since                  time.Time
		Summary, Cause, Advice string
	}
)

// The states.
const (
	NoHolder    State = "no_holder"
	NoConsumer  State = "no_consumer"
	Failing     State = "failing"
	Unknown     State = "unknown"
	Paused      State = "paused"
	Behind      State = "behind"
	Stuck       State = "stuck"
	Retrying    State = "retrying"
	Snoozed     State = "snoozed"
	DeadLetters State = "dead_letters"
	Slow        State = "slow"
	Healthy     State = "healthy"
	Idle        State = "idle"
)

// States lists them all. Of two findings of one severity, the earlier state is the worse.
var States = []State{NoHolder, NoConsumer, Failing, Unknown, Paused, Behind, Stuck, Retrying, Snoozed, DeadLetters, Slow, Healthy, Idle}

// The severities.
const (
	OK Severity = iota
	Warning
	Critical
)

// RefusalsCountFor is how long a topic whose messages have all died goes on counting as
// failing. Nothing is left to retry, so only a new message could show that it has recovered.
const RefusalsCountFor = 15 * time.Minute

// Compare orders findings, the worst first.
func Compare(a, b Finding) int {
	return cmp.Or(cmp.Compare(b.Severity, a.Severity), cmp.Compare(slices.Index(States, a.State), slices.Index(States, b.State)))
}

// Count is a number of things. If Capped, there may be more.
type Count struct {
	N      int64
	Capped bool
}

// Plus returns the sum of two counts.
func (c Count) Plus(other Count) Count { return Count{c.N + other.N, c.Capped || other.Capped} }

// of returns the count with a noun, as in "1 key" or "100+ keys".
func (c Count) of(noun string) string {
	text := strconv.FormatInt(c.N, 10)
	if c.Capped {
		text += "+"
	}
	if text != "1" {
		noun += "s"
	}
	return text + " " + noun
}

// pick returns the form of a word that agrees with the count.
func (c Count) pick(singular, plural string) string {
	if c.N == 1 && !c.Capped {
		return singular
	}
	return plural
}

// Trouble is some messages or keys that have the same thing the matter with them.
type Trouble struct {
	Count
	// Since is when the oldest began, and Cause is the error of one of them.
	Since time.Time
	Cause string
}

// Outage is a run of failures with no delivery among them.
type Outage struct {
	// Since is the first failure, and zero if there is no outage. Latest is a recent one, if known.
	Since, Latest time.Time
	Cause         string
	// Refusing says that several of its messages have died.
	Refusing bool
	// NoPolicy says that its latest failure was like that of [Failure].NoPolicy.
	NoPolicy bool
	// Inherited says that it began before the client that reports it did, and so before Since.
	Inherited bool
	// Host, if set, is the one consumer that has it, while others do not.
	Host string
}

// Includes reports whether a message that has been waiting since then was there while the outage went
// on. If none is left that was, the outage is history: its messages expired or were removed, or
// a client that keeps no record delivered them.
func (o Outage) Includes(waitingSince time.Time) bool {
	return o.Latest.IsZero() || !waitingSince.After(o.Latest.Add(saveEvery))
}

// Facts is what is known of a topic at one time.
type Facts struct {
	Now time.Time
	// BehindAfter is how long a message may wait before that is a problem.
	BehindAfter time.Duration

	// Waiting counts the messages that want a consumer, which is all but the delayed ones.
	Waiting, HeldBack Count
	// ReadySince is when the oldest message that is free to go was queued, and zero if there is none.
	ReadySince time.Time
	// StuckKeys and SnoozedKeys count keys. Retries and Snoozes count messages that hold back none.
	StuckKeys, SnoozedKeys, Retries, Snoozes Trouble
	// OrderStuck is set if the stuck keys include the unkeyed messages of an exclusive topic.
	OrderStuck     *Trouble
	Dead, Detached Trouble
	Outage         Outage

	Paused, Exclusive bool
	// PausedAt is zero if it is not known.
	PausedAt time.Time
	// Held and Consumed say that a live client holds the lease, and that one consumes the topic.
	Held, Consumed bool
	// LeftAt is when a consumer was last there, if that is known.
	LeftAt time.Time
	// Doubtful says that a consumer may be alive, though it does not look so from this standby.
	Doubtful bool
}

// waitingSince is when the oldest of the waiting messages was queued or first failed, or zero if that is not known.
func (f Facts) waitingSince() time.Time {
	return earliest(f.ReadySince, f.StuckKeys.Since, f.SnoozedKeys.Since, f.Retries.Since, f.Snoozes.Since)
}

// InOutage reports whether Outage is set, and still matters.
func (f Facts) InOutage() bool {
	o := f.Outage
	return !o.Since.IsZero() && (f.Waiting.N > 0 && o.Includes(f.waitingSince()) || o.Refusing && f.Now.Sub(o.Latest) < RefusalsCountFor)
}
