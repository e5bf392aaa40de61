package pgoutbox

import (
	"time"

	"github.com/pgoutbox/pgoutbox/internal/support/diagnosis"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// Finding is one thing that is worth knowing about a topic. [Client.Stats] and [Client.Health]
// return findings, and the command, the dashboard and the metrics all show these same ones.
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

// TopicState names a [Finding]. Later versions may add states.
type TopicState string

// The states, the worst first. The first three are critical.
const (
	// TopicNoHolder has messages waiting, is exclusive, and nobody holds its lease.
	TopicNoHolder TopicState = "no_holder"
	// TopicNoConsumer has messages waiting, and nothing subscribes to it.
	TopicNoConsumer TopicState = "no_consumer"
	// TopicFailing gets nothing through. Its flusher says [Unavailable], fails whole batches
	// or hangs; or three messages have failed in one client, as [Permanent] or not, since its last delivery.
	// It ends with a delivery, or once nothing is waiting. If the messages have all become
	// dead letters, it lasts for 15 minutes after the last of them.
	TopicFailing TopicState = "failing"
	// TopicUnknown has messages waiting, and is seen from a standby that cannot tell
	// whether its consumer is alive.
	TopicUnknown TopicState = "unknown"
	// TopicPaused has been given to [Client.Pause].
	TopicPaused TopicState = "paused"
	// TopicBehind has a consumer, and yet a ready message has waited too long. See [WithBehindAfter].
	TopicBehind TopicState = "behind"
	// TopicStuck has keys that wait behind a failing message.
	TopicStuck TopicState = "stuck"
	// TopicRetrying has failed messages with no key. It is a warning once it has lasted.
	TopicRetrying TopicState = "retrying"
	// TopicSnoozed has keys or messages that wait because of [Snooze]. It too is a warning once it has lasted.
	TopicSnoozed TopicState = "snoozed"
	// TopicDeadLetters has dead letters.
	TopicDeadLetters TopicState = "dead_letters"
	// TopicSlow has detached calls running, which is no problem. See [WithDetachAfter].
	TopicSlow TopicState = "slow"
	// TopicHealthy has a consumer, and no other finding.
	TopicHealthy TopicState = "healthy"
	// TopicIdle has no consumer, and no message that wants one yet.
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

// WithBehindAfter sets how long a message may wait before this client's [Client.Stats] calls
// that a problem: a ready message makes the topic [TopicBehind], and a retry or a snooze
// becomes a warning. The default is one minute. Set it to the delay that your topics promise.
// It changes only what is reported.
func WithBehindAfter(d time.Duration) OutboxOpt {
	return func(c *config) error {
		c.behindAfter = d
		return limits.AtLeast("WithBehindAfter", d, 0)
	}
}
