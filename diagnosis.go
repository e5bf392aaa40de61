package pgoutbox

import (
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/diagnosis"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// Finding is one thing that is worth knowing about a topic, such as that it has no
// consumer, or that a key is stuck. [Client.Stats] and [Client.Health] return findings,
// and the command, the dashboard and the metrics all show these same ones.
type Finding struct {
	State    TopicState
	Severity Severity
	// Since is when it began. It is zero if that is not known, or nothing is the matter.
	Since time.Time
	// Summary and Advice are sentences for a person: what is happening, and what to do.
	// Their words may change, so a program should go by State and Severity.
	Summary, Advice string
	// Cause is the text of a flusher's error, if one is behind it. It can hold anything
	// that the destination said, so escape it before showing it.
	Cause string
}

func newFinding(f diagnosis.Finding) Finding {
	return Finding{State: TopicState(f.State), Severity: Severity(f.Severity), Since: f.Since, Summary: f.Summary, Advice: f.Advice, Cause: f.Cause}
}

// TopicState says which kind of [Finding] one is. Later versions may add states.
type TopicState string

// The states, the worst first. The first three are critical.
const (
	// TopicNoHolder says that an exclusive topic has messages waiting, and no client
	// holds the lease to deliver them. See [WithExclusive].
	TopicNoHolder TopicState = "no_holder"
	// TopicNoConsumer says that messages are waiting, and no client delivers the topic.
	TopicNoConsumer TopicState = "no_consumer"
	// TopicFailing says that nothing gets through. Either the flusher returns
	// [Unavailable], fails whole batches or hangs. Or three different messages have
	// failed in one client, as [Permanent] or not, since its last delivery.
	//
	// It ends with a delivery, or once nothing is waiting. But if nothing is waiting
	// because the messages have all become dead letters, it lasts for 15 minutes after
	// the last of them.
	TopicFailing TopicState = "failing"
	// TopicUnknown says that messages are waiting, and the statistics were read from a
	// PostgreSQL replica that cannot tell whether their consumer is alive.
	TopicUnknown TopicState = "unknown"
	// TopicPaused says that [Client.Pause] has stopped the topic.
	TopicPaused TopicState = "paused"
	// TopicBehind says that the topic has a consumer, and yet a ready message has waited
	// too long. See [WithBehindAfter].
	TopicBehind TopicState = "behind"
	// TopicStuck says that some keys wait behind a failing message. See [StuckKey].
	TopicStuck TopicState = "stuck"
	// TopicRetrying says that messages with no key have failed, and will be retried. It
	// becomes a warning after the time of [WithBehindAfter].
	TopicRetrying TopicState = "retrying"
	// TopicSnoozed says that keys or messages wait because of [Snooze]. It too becomes a
	// warning after that time.
	TopicSnoozed TopicState = "snoozed"
	// TopicDeadLetters says that the topic has dead letters. See [Client.ListDead].
	TopicDeadLetters TopicState = "dead_letters"
	// TopicSlow says that slow calls are running apart from their batches, which is no
	// problem. See [WithDetachAfter].
	TopicSlow TopicState = "slow"
	// TopicHealthy says that the topic has a consumer, and no other finding.
	TopicHealthy TopicState = "healthy"
	// TopicIdle says that the topic has no consumer, and no message that is ready for
	// one.
	TopicIdle TopicState = "idle"
)

// Severity says how soon a [Finding] needs a person. A greater one is worse.
type Severity int

// The severities.
const (
	SeverityOK       Severity = iota // needs nobody
	SeverityWarning                  // something is held up, and can wait for working hours
	SeverityCritical                 // the topic is not being delivered, and nobody meant that
)

// String returns "ok", "warning" or "critical".
func (s Severity) String() string {
	switch {
	case s >= SeverityCritical:
		return "critical"
	case s == SeverityWarning:
		return "warning"
	default:
		return "ok"
	}
}

// WithBehindAfter sets how long a message may wait before this client's [Client.Stats]
// calls that a problem. After that time, a ready message makes its topic [TopicBehind],
// and a retry or a snooze becomes a warning. The default is one minute. Set it to the
// longest delay that your receivers can accept. It changes only what is reported.
func WithBehindAfter(d time.Duration) OutboxOpt {
	return func(c *config) error {
		c.behindAfter = d
		return limits.AtLeast("WithBehindAfter", d, 0)
	}
}
