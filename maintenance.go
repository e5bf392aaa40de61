package pgoutbox

import (
	"cmp"
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// WithMaintenance says whether this client takes part in maintenance, the background work
// that expires messages and deletes old dead letters, archived messages, dedup keys and
// records of [Client.HandleOnce]. By default it does.
//
// Turn it off for a database role that may only add messages, or for a short-lived
// tool. At least one client of the outbox must leave it on, or those tables only grow.
func WithMaintenance(on bool) OutboxOpt {
	return func(c *config) error { c.maintains = on; return nil }
}

// WithMaintenanceInterval sets the longest gap between two rounds of maintenance (see
// [WithMaintenance]). The default is 30 seconds. A round comes sooner if the client knows
// that something will expire or be due for deletion before then.
//
// Lower it to notice sooner a time to live that another client has set. Raise it if very
// many clients make too many idle queries.
//
// Messages can also get into the table without being added, as through logical
// replication, and a consumer may overlook those at first. It searches for them at this
// interval, or about once a minute if that is sooner.
func WithMaintenanceInterval(d time.Duration) OutboxOpt {
	return func(c *config) error {
		c.maintenanceInterval = d
		return limits.AtLeast("WithMaintenanceInterval", d, time.Millisecond)
	}
}

// WithTopicExpiration gives a topic a time to live, or ttl: a message that has not been
// delivered after that long expires, and is removed. By default a topic follows
// [WithDefaultExpiration], and with neither nothing expires. Use it for messages that are
// worthless when late. Expired messages are counted and logged, and
// [WithDeadLetterOnExpiry] keeps them.
//
// The time counts from when a message was added, first due or redriven, whichever
// is latest. A ttl of 0 goes back to the default, and a negative one means never,
// whatever the default. The value is saved in the database: see [OutboxOpt].
func WithTopicExpiration(topic string, ttl time.Duration) OutboxOpt {
	return func(c *config) error {
		c.stored.Topic(topic).TTL = &ttl
		return validTopic("WithTopicExpiration", topic)
	}
}

// SetExpiration saves a topic's ttl while the outbox runs, with the meaning that
// it has in [WithTopicExpiration]. It applies to the messages that are pending
// already, so a short one can expire a whole backlog at once. A client that is
// started later with that option replaces the value.
func (c *Client) SetExpiration(ctx context.Context, topic string, ttl time.Duration) error {
	defer c.maintainer.Nudge()
	return c.operator.SetExpiration(ctx, topic, ttl)
}

// WithDefaultExpiration sets the time to live of every topic that has none from
// [WithTopicExpiration]. By default, or with 0 or less, there is none. Use it as a limit
// on growth where topics can be abandoned, and only if losing their messages is
// acceptable.
//
// It is not saved in the database. But while this client does maintenance, it expires
// the messages of all the outbox's topics, including those that other clients use.
func WithDefaultExpiration(ttl time.Duration) OutboxOpt {
	return func(c *config) error { c.defaultTTL = dbwrap.Microseconds(max(ttl, 0)); return nil }
}

// WithDeadLetterOnExpiry says whether a topic's expired messages become dead
// letters. By default they are deleted. Turn it on if someone may want to see or
// redrive them. The value is saved in the database: see [OutboxOpt].
func WithDeadLetterOnExpiry(topic string, on bool) OutboxOpt {
	return func(c *config) error {
		c.stored.Topic(topic).DeadOnExpiry = &on
		return validTopic("WithDeadLetterOnExpiry", topic)
	}
}

// WithTopicArchive keeps a topic's delivered messages for the time of retention,
// so that [Client.Replay] can send them again. By default they are not kept. Turn
// it on if a receiver may lose or mishandle what it was sent. Each message is then
// written a second time, and takes up space until its retention is over.
//
// A retention of 0 turns the archive off, and empties it. The value is saved in
// the database: see [OutboxOpt].
func WithTopicArchive(topic string, retention time.Duration) OutboxOpt {
	return func(c *config) error {
		c.stored.Topic(topic).ArchiveFor = &retention
		return cmp.Or(validTopic("WithTopicArchive", topic), limits.AtLeast("WithTopicArchive", retention, 0))
	}
}

// WithDedupWindow sets how long a message's DedupKey is remembered. The default is
// 24 hours. Make it longer than the time in which your producers may repeat
// themselves; each key takes a row for that long. The value is saved in the
// database: see [OutboxOpt].
func WithDedupWindow(d time.Duration) OutboxOpt {
	return func(c *config) error {
		c.stored.DedupWindow = d
		return limits.AtLeast("WithDedupWindow", d, time.Millisecond)
	}
}

// WithDeadRetention sets how long dead letters are kept before they are deleted
// for good. The default is 30 days. Raise it if nobody may look at them in that
// time, and lower it if payloads must not be stored so long. The value is saved in
// the database: see [OutboxOpt].
func WithDeadRetention(d time.Duration) OutboxOpt {
	return func(c *config) error {
		c.stored.DeadRetention = d
		return limits.AtLeast("WithDeadRetention", d, time.Millisecond)
	}
}

// WithInboxRetention sets how long [Client.HandleOnce] remembers an event. The
// default is 7 days. A repeat that comes later is handled again, so raise it if the
// sender may redrive or replay older events. Each event takes a row for that long.
// The value is saved in the database: see [OutboxOpt].
func WithInboxRetention(d time.Duration) OutboxOpt {
	return func(c *config) error {
		c.stored.InboxRetention = d
		return limits.AtLeast("WithInboxRetention", d, time.Millisecond)
	}
}
