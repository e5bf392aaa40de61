package pgoutbox

import (
	"context"
	"strconv"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/operate"
)

// Count is a number of messages. Counting a large backlog would take long, so it
// stops at 100,000, or sooner when many topics have a backlog.
type Count struct {
	N int64 `json:"n"`
	// Capped says that counting stopped, and there may be more than N.
	Capped bool `json:"capped"`
}

// String returns N, followed by "+" if it is capped.
func (c Count) String() string {
	if c.Capped {
		return strconv.FormatInt(c.N, 10) + "+"
	}
	return strconv.FormatInt(c.N, 10)
}

// TopicStats describes a topic as the database has it, across all clients.
type TopicStats struct {
	Topic string
	// Findings says what is wrong with the topic, the worst first. It is never empty: a
	// topic with no trouble has [TopicHealthy] or [TopicIdle]. The first finding gives
	// the topic's state.
	Findings []Finding
	// At is when the statistics were read, by the database's clock.
	At time.Time
	// These count the pending messages in each [MessageState]. Ready includes those being
	// flushed. A message that is added to a stuck key also counts as Ready at first, and
	// as HeldBack once a consumer has come across it.
	Ready, Delayed, Retrying, HeldBack Count
	// Snoozed counts the messages in Retrying that have not failed, but wait because of
	// [Snooze].
	Snoozed Count
	// Detached counts the slow calls that are still running after their batch has
	// committed. See [WithDetachAfter].
	Detached int64
	// Dead counts the dead letters.
	Dead Count
	// Expired counts every message that has ever expired.
	Expired int64
	// OldestReadyAge is how long the oldest ready message has waited, which is the
	// best sign of a topic falling behind. It is 0 when nothing is ready.
	OldestReadyAge time.Duration
	// Stuck counts the keys that wait behind a failing message. Snoozed keys are not
	// counted.
	Stuck Count
	// StuckKeys lists up to 20 stuck keys, the longest stuck first, and snoozed keys
	// last. [Client.ListStuckKeys] has them all.
	StuckKeys []StuckKey
	// TTL is how long a message may wait before it expires: the topic's own time to live,
	// or else a running client's [WithDefaultExpiration]. It is 0 if nothing expires.
	TTL time.Duration
	// Paused says that [Client.Pause] has stopped the topic, and Exclusive that one
	// client at a time delivers it: see [WithExclusive].
	Paused, Exclusive bool
	// Holder is the running client that delivers an exclusive topic, or nil if there is
	// none.
	Holder *Consumer
	// Consumers are the live clients that subscribe to the topic, or have called
	// ProcessMessages on it.
	Consumers []Consumer
	// Standby says that the statistics were read from a PostgreSQL replica. They are then
	// as old as its replication lag, and a client that has crashed is listed until its
	// heartbeat is overdue: see [WithLeaseDuration].
	Standby bool
}

// StuckKey is a key whose messages wait behind one that keeps failing. To get it
// moving, see [Client.RetryNow] and [Client.DeadLetter].
type StuckKey struct {
	// Key is "" for the messages of an exclusive topic that have no key.
	Key string
	// MessageID, Attempts and LastError are those of the failing message.
	MessageID int64
	Attempts  int
	LastError string
	// Since is the message's first failure, and RetryAt its next attempt.
	Since, RetryAt time.Time
	// Snoozed says that the message has not failed, but waits because of [Snooze].
	Snoozed bool
}

// StuckFilter picks a page of one topic's stuck keys.
type StuckFilter struct {
	// Topic is required.
	Topic string
	// AfterID is for paging: set it to the last MessageID of one page to get the next.
	AfterID int64
	// Limit is the most keys to return. 0 means 100.
	Limit int
}

// Consumer is a running client that delivers a topic, as it has described itself in the
// database.
type Consumer struct {
	// Host and PID identify its process.
	Host string
	PID  int
	// StartedAt is when it began to send its heartbeat, the regular write that shows it
	// is alive. SeenAt is its latest heartbeat.
	StartedAt, SeenAt time.Time
	// LastError and FailingSince are set while nothing that it sends gets through: see
	// [TopicFailing]. If the failures began before the client was restarted, FailingSince
	// is still when they began.
	LastError    string
	FailingSince time.Time
}

// Stats describes the given topics, in order of name. With none given, it describes
// every topic that has messages, dead letters, saved settings or a consumer.
//
// Its cost does not grow with the backlog, because counts are capped: see [Count].
// So it can be called every few seconds, for metrics or a dashboard.
func (c *Client) Stats(ctx context.Context, topics ...string) ([]TopicStats, error) {
	stats, err := c.operator.Stats(ctx, c.config.behindAfter, topics...)
	return convert(stats, func(s operate.TopicStats) TopicStats {
		return TopicStats{
			Topic: s.Topic, Ready: Count(s.Ready), Delayed: Count(s.Delayed), Retrying: Count(s.Retrying), HeldBack: Count(s.HeldBack),
			Dead: Count(s.Dead), Expired: s.Expired, OldestReadyAge: s.OldestReadyAge, TTL: s.TTL,
			Paused: s.Paused, Exclusive: s.Exclusive, Holder: (*Consumer)(s.Holder),
			At: s.At, Stuck: Count(s.Stuck), Snoozed: Count(s.Snoozed), Detached: s.Detached, Standby: s.Standby,
			Findings: convert(s.Findings, newFinding), StuckKeys: convert(s.StuckKeys, newStuckKey),
			Consumers: convert(s.Consumers, func(c operate.Consumer) Consumer { return Consumer(c) }),
		}
	}), err
}

// ListStuckKeys returns a page of a topic's stuck keys, snoozed ones included, in order
// of MessageID. Use it when there are more than [TopicStats.StuckKeys] has room for.
func (c *Client) ListStuckKeys(ctx context.Context, f StuckFilter) ([]StuckKey, error) {
	keys, err := c.operator.ListStuckKeys(ctx, operate.StuckFilter(f))
	return convert(keys, newStuckKey), err
}

func newStuckKey(k operate.StuckKey) StuckKey { return StuckKey(k) }

// HasWork reports whether the topic has a message that is ready or due. It is far cheaper
// than [Client.Stats], for deciding whether to start a worker at all. It does not look at
// whether the topic is paused, or is exclusive and held by another client.
func (c *Client) HasWork(ctx context.Context, topic string) (bool, error) {
	return c.operator.HasWork(ctx, topic)
}

// convert turns a list of the engine's into one of public types. An empty list is nil.
func convert[From, To any](list []From, one func(From) To) []To {
	var converted []To
	for _, item := range list {
		converted = append(converted, one(item))
	}
	return converted
}
