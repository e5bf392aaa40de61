package diagnosis

import (
	"fmt"
	"slices"
	"time"
)

// Of returns a topic's findings, the worst first. There is always at least one.
func Of(f Facts) []Finding {
	var found []Finding
	if f.Paused { // Then it needs no consumer, and is expected to fall behind.
		found = append(found, Finding{
			State: Paused, Severity: Warning, Since: f.PausedAt,
			Summary: "Nothing is delivered until it is resumed; " + f.waiting(),
			Advice:  "Resume it when it should flow again.",
		})
	} else {
		found = f.ofFlow()
	}
	found = append(found, f.ofMessages()...)
	// These two say that nothing at all is the matter, so they stand alone.
	switch {
	case len(found) > 0:
	case f.Consumed || f.Held:
		found = append(found, Finding{State: Healthy, Summary: "It has a consumer, and is keeping up."})
	default:
		found = append(found, Finding{State: Idle, Summary: "It has no consumer, and nothing is due."})
	}
	slices.SortStableFunc(found, Compare)
	return found
}

// ofFlow finds what holds up the topic as a whole.
func (f Facts) ofFlow() (found []Finding) {
	if f.Waiting.N > 0 && !f.Held && (f.Exclusive || !f.Consumed) {
		found = append(found, f.unattended())
	}
	switch {
	case f.InOutage():
		failing := OfOutage(f.Outage)
		if f.Waiting.N > 0 {
			failing.Summary += " " + f.waiting()
		}
		found = append(found, failing)
	case f.OrderStuck != nil && f.HeldBack.N > 0:
		found = append(found, Finding{
			State: Failing, Severity: Critical, Since: f.OrderStuck.Since, Cause: f.OrderStuck.Cause,
			Summary: "It is exclusive, so its messages all wait behind one that keeps failing; " + f.waiting(),
			Advice:  "Remove the cause and retry that message, or dead-letter it.",
		})
	}
	// Either of those explains a backlog.
	if len(found) == 0 && f.hasLasted(f.ReadySince) {
		found = append(found, Finding{
			State: Behind, Severity: Warning, Since: f.ReadySince,
			Summary: "It has a consumer, which is not keeping up; " + f.waiting(),
			Advice:  "Add consumers or concurrency, or look for a flush that hangs.",
		})
	}
	return found
}

// unattended is the finding of a topic with messages, and nobody to deliver them.
func (f Facts) unattended() Finding {
	// The trouble began with the later of two things: the consumer left, and a message came.
	since := f.waitingSince()
	if f.LeftAt.After(since) {
		since = f.LeftAt
	}
	switch {
	case f.Doubtful:
		return Finding{
			State: Unknown, Severity: Warning, Since: since,
			Summary: "This server is a standby, and has heard nothing from the primary that shows whether the consumer lives; " + f.waiting(),
			Advice:  "Ask the primary, and check that replication is working.",
		}
	case f.Exclusive:
		found := OfMissingHolder(since)
		found.Summary = "It is exclusive, and nobody holds its lease; " + f.waiting()
		return found
	default:
		return Finding{
			State: NoConsumer, Severity: Critical, Since: since,
			Summary: "Nothing is consuming it; " + f.waiting(),
			Advice:  "Start its consumer or relay, and check that it spells the topic the same. If the topic is retired, purge it.",
		}
	}
}

// OfMissingHolder is the finding of a client that subscribes to an exclusive topic without its lease.
func OfMissingHolder(since time.Time) Finding {
	return Finding{
		State: NoHolder, Severity: Critical, Since: since,
		Summary: "It is exclusive, and this client subscribes to it without its lease.",
		Advice:  "Start a relay with --exclusive or a consumer with WithExclusive, or make the topic shared.",
	}
}

// OfOutage is the finding of a topic whose destination takes nothing.
func OfOutage(o Outage) Finding {
	found := Finding{
		State: Failing, Severity: Critical, Since: o.Since, Cause: o.Cause,
		Summary: "Nothing is getting through", Advice: "Repair the destination or the flusher. What is waiting then drains by itself.",
	}
	if o.Host != "" {
		found.Summary += " from the consumer on " + o.Host
	}
	switch {
	case o.NoPolicy:
		found.Summary += ". The topic has no retry policy, so one bad message blocks it for good"
		found.Advice = "Give the client WithRetry, which sets a bad message aside and delivers the rest. If the destination is down, repair it."
	case o.Refusing:
		found.Summary += ", and messages are becoming dead letters"
		found.Advice = "Pause the topic, repair the destination or the flusher, resume it, and redrive the dead letters."
	}
	found.Summary += "."
	return found
}

// OfLongFlush is the finding of a client whose flush has been running since long ago.
func OfLongFlush(since time.Time) Finding {
	return Finding{
		State: Behind, Severity: Warning, Since: since,
		Summary: "A flush is running long, and the messages of its batch wait for it.",
		Advice:  "Look for a call that hangs. It ends at the flush timeout.",
	}
}

// ofMessages finds what is the matter with some of the topic's messages.
func (f Facts) ofMessages() (found []Finding) {
	add := func(state State, t Trouble, severity Severity, summary, advice string) {
		if t.N > 0 {
			found = append(found, Finding{state, severity, t.Since, summary, t.Cause, advice})
		}
	}
	// A retry or a snooze is routine, and a problem only if it goes on.
	ifItLasts := func(t Trouble) Severity {
		if f.hasLasted(t.Since) {
			return Warning
		}
		return OK
	}
	stuck, retries, snoozes := f.StuckKeys, f.Retries, f.SnoozedKeys.plus(f.Snoozes)
	add(Stuck, stuck, Warning,
		fmt.Sprintf("%s %s stuck behind a message that keeps failing.", stuck.of("key"), stuck.pick("is", "are")),
		"Remove the cause and retry, or dead-letter the failing message so that its key can go on.")
	add(Retrying, retries, ifItLasts(retries),
		fmt.Sprintf("%s with no key %s failed, and will be tried again.", retries.of("message"), retries.pick("has", "have")),
		"If it goes on, remove the cause and retry.")
	add(Snoozed, snoozes, ifItLasts(snoozes), f.snoozeSummary(),
		"A snooze costs no attempt. If it goes on, read its cause: their receiver may be throttling them, down or missing.")
	add(DeadLetters, f.Dead, Warning,
		fmt.Sprintf("%s will not be delivered unless redriven.", f.Dead.of("dead letter")),
		"Read their errors, then redrive or delete them.")
	add(Slow, f.Detached, OK,
		fmt.Sprintf("%s %s running apart from %s batch, holding back only %[3]s own key.",
			f.Detached.of("slow call"), f.Detached.pick("is", "are"), f.Detached.pick("its", "their")),
		"Each ends by the flush timeout. If there are always many, look at the receiver.")
	return found
}

func (f Facts) snoozeSummary() string {
	keys, messages := f.SnoozedKeys.of("key"), f.Snoozes.of("message")
	switch {
	case f.Snoozes.N == 0:
		return "The flusher has asked " + keys + " to wait."
	case f.SnoozedKeys.N == 0:
		return "The flusher has asked " + messages + " to wait."
	default:
		return "The flusher has asked " + keys + ", and " + messages + " with no key, to wait."
	}
}

func (f Facts) waiting() string {
	return f.Waiting.of("message") + f.Waiting.pick(" is", " are") + " waiting."
}

// hasLasted reports whether something that began at since has gone on for too long.
func (f Facts) hasLasted(since time.Time) bool {
	return !since.IsZero() && f.Now.Sub(since) > f.BehindAfter
}

// plus joins two troubles. The cause is that of the older.
func (t Trouble) plus(other Trouble) Trouble {
	if t.N == 0 || other.N > 0 && other.Since.Before(t.Since) {
		t.Since, t.Cause = other.Since, other.Cause
	}
	t.Count = t.Plus(other.Count)
	return t
}

// earliest returns the first of the times that are not zero.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}
