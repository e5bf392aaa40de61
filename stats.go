package pgoutbox

import (
	"context"
	"strconv"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/operate"
)

// Count is a number of messages. Counting a large backlog would take long, so it
// stops at 100,000, or sooner when many topics have messages.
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
	// These count the pending messages in each [MessageState]. Ready includes those
	// being flushed. It also includes a stuck key's later messages, until a claim
	// meets them and they become HeldBack.
	Ready, Delayed, Retrying, HeldBack Count
	// Dead counts the dead letters.
	Dead Count
	// Expired counts every message that has ever expired.
	Expired int64
	// OldestReadyAge is how long the oldest ready message has waited, which is the
	// best sign of a topic falling behind. It is 0 when nothing is ready.
	OldestReadyAge time.Duration
	// StuckKeys lists up to 20 stuck keys, the longest stuck first.
	StuckKeys []StuckKey
	// TTL is the topic's own or a live client's default, and 0 if nothing expires.
	TTL time.Duration
	// See [Client.Pause] and [WithExclusive].
	Paused, Exclusive bool
	// Holder is the live client that holds the topic's lease, or nil.
	Holder *Consumer
	// Consumers are the live clients that subscribe to the topic, or have called
	// ProcessMessages on it.
	Consumers []Consumer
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
}

// Consumer is a live client, as it describes itself to the others.
type Consumer struct {
	// Host and PID identify its process.
	Host string
	PID  int
	// StartedAt is when its session began, and SeenAt its last heartbeat.
	StartedAt, SeenAt time.Time
	// LastError and FailingSince are set while all its flushes of the topic fail.
	LastError    string
	FailingSince time.Time
}

// Stats describes the given topics, in order of name. With none given, it describes
// every topic that has messages, dead letters, saved settings or a consumer.
//
// Its cost does not grow with the backlog, because counts are capped: see [Count].
// So it can be called every few seconds, for metrics or a dashboard.
func (c *Client) Stats(ctx context.Context, topics ...string) ([]TopicStats, error) {
	stats, err := c.operator.Stats(ctx, topics...)
	return convert(stats, func(s operate.TopicStats) TopicStats {
		return TopicStats{
			Topic: s.Topic, Ready: Count(s.Ready), Delayed: Count(s.Delayed), Retrying: Count(s.Retrying), HeldBack: Count(s.HeldBack),
			Dead: Count(s.Dead), Expired: s.Expired, OldestReadyAge: s.OldestReadyAge, TTL: s.TTL,
			Paused: s.Paused, Exclusive: s.Exclusive, Holder: (*Consumer)(s.Holder),
			StuckKeys: convert(s.StuckKeys, func(k operate.StuckKey) StuckKey { return StuckKey(k) }),
			Consumers: convert(s.Consumers, func(c operate.Consumer) Consumer { return Consumer(c) }),
		}
	}), err
}

// HasWork reports whether the topic has a message that is ready or due. It is far
// cheaper than [Client.Stats], for deciding whether to start a worker at all. It
// takes no account of a pause or a lease.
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
