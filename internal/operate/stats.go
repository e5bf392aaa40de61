package operate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/diagnosis"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// These have the fields of the root package's types of the same names, which document them.
type (
	Count      = diagnosis.Count
	TopicStats struct {
		Topic                                    string
		Ready, Delayed, Retrying, HeldBack, Dead Count
		Expired                                  int64
		OldestReadyAge                           time.Duration
		StuckKeys                                []StuckKey
		TTL                                      time.Duration
		Paused, Exclusive                        bool
		Holder                                   *Consumer
		Consumers                                []Consumer
		At                                       time.Time
		Findings                                 []diagnosis.Finding
		Stuck, Snoozed                           Count
		Detached                                 int64
		Standby                                  bool
	}
	Consumer struct {
		Host              string
		PID               int
		StartedAt, SeenAt time.Time
		LastError         string
		FailingSince      time.Time
	}
)

// Statistics are read most when there is a backlog, and must not add to the
// trouble. So each count stops at a limit: countBudget shared among the topics that
// have messages, but no less than leastCounted, and no more than mostCounted.
const (
	countBudget   = 1_000_000
	leastCounted  = 100
	mostCounted   = 100_000
	mostStuckKeys = 20
	// Each hold costs a lookup of its message, so fewer of them are read.
	holdsShare = 10
	// worthRecounting is how many times further a second count must get than the first.
	worthRecounting = 4
)

func countLimit(topics int) int {
	return min(max(countBudget/max(topics, 1), leastCounted), mostCounted)
}

// Stats describes the given topics, or with none every known topic, in order of name.
// behindAfter is for their diagnosis.
func (o *Operator) Stats(ctx context.Context, behindAfter time.Duration, topics ...string) ([]TopicStats, error) {
	for _, topic := range topics {
		if err := limits.CheckTopic(topic); err != nil {
			return nil, err
		}
	}
	stats, err := o.stats(ctx, behindAfter, slices.Compact(slices.Sorted(slices.Values(topics))))
	if err != nil {
		return nil, fmt.Errorf("pgoutbox: read statistics: %w", err)
	}
	return stats, nil
}

func (o *Operator) stats(ctx context.Context, behindAfter time.Duration, topics []string) ([]TopicStats, error) {
	filled := len(topics)
	if len(topics) == 0 {
		var err error
		if topics, filled, err = o.knownTopics(ctx); err != nil || len(topics) == 0 {
			return nil, err
		}
	}
	byTopic := make(map[string]*topicReading, len(topics))
	if err := o.readMessages(ctx, topics, byTopic, countLimit(filled)); err != nil {
		return nil, err
	}
	// Among thousands of small topics, the few that have a backlog matter most. So those are
	// counted again, and share the budget only with each other.
	large := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !byTopic[topic].isCapped() })
	if limit := countLimit(len(large)); len(large) > 0 && limit >= worthRecounting*countLimit(filled) {
		if err := o.readMessages(ctx, large, byTopic, limit); err != nil {
			return nil, err
		}
	}
	clients, err := o.DB.TopicClients(ctx, topics)
	if err != nil {
		return nil, err
	}
	for _, row := range clients {
		byTopic[row.Topic].addClient(row)
	}
	troubled := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !byTopic[topic].mayHaveHistory() })
	if len(troubled) > 0 {
		histories, err := o.DB.TopicHistories(ctx, troubled)
		if err != nil {
			return nil, err
		}
		for _, row := range histories {
			byTopic[row.Topic].setHistory(row)
		}
	}
	stats := make([]TopicStats, len(topics))
	for i, topic := range topics {
		stats[i] = byTopic[topic].diagnosed(behindAfter)
	}
	return stats, nil
}

// readMessages counts the topics' messages, up to limit of each kind, and finds their stuck keys.
func (o *Operator) readMessages(ctx context.Context, topics []string, into map[string]*topicReading, limit int) error {
	holdsLimit := max(limit/holdsShare, leastCounted)
	var counts []dbsqlc.TopicCountsRow
	var stuck []dbsqlc.StuckKeysRow
	// One more than a limit tells a full count from a capped one.
	heads, err := o.Census.Read(ctx, topics, census.EveryLane, func(q *dbsqlc.Queries, from census.Floors) (err error) {
		counts, err = q.TopicCounts(ctx, dbsqlc.TopicCountsParams{
			Topics: topics, Floors: from.IDs, Span: from.Span, DueFloors: from.Dues, Held: from.Held, DefaultTtl: o.DefaultTTL, Cap: int32(limit + 1),
		})
		return err
	}, func(q *dbsqlc.Queries, from census.Floors) (err error) {
		stuck, err = q.StuckKeys(ctx, dbsqlc.StuckKeysParams{Topics: topics, DueFloors: from.Dues, Cap: int32(holdsLimit + 1), MaxKeys: mostStuckKeys})
		return err
	})
	if err != nil {
		return err
	}
	for _, row := range counts {
		into[row.Topic] = &topicReading{TopicStats: TopicStats{Topic: row.Topic}}
		into[row.Topic].setCounts(row, int64(limit))
	}
	for _, head := range heads.Ready {
		r := into[head.Topic]
		r.OldestReadyAge = max(r.OldestReadyAge, head.Now.Time.Sub(head.Since.Time))
	}
	for _, row := range stuck {
		into[row.Topic].addStuckKey(row, int64(holdsLimit))
	}
	return nil
}

// knownTopics lists every topic that anything is known of, in order. It also counts those
// that have messages or dead letters.
func (o *Operator) knownTopics(ctx context.Context) (topics []string, filled int, err error) {
	heads, err := o.Census.List(ctx, census.AnyLane)
	if err != nil {
		return nil, 0, err
	}
	others, err := o.DB.OtherTopics(ctx)
	pending := heads.Filled()
	topics, filled = slices.Clone(pending), len(pending)
	for _, other := range others {
		if _, listed := slices.BinarySearch(pending, other.Topic); !listed {
			if topics = append(topics, other.Topic); other.Filled {
				filled++
			}
		}
	}
	slices.Sort(topics)
	return topics, filled, err
}

// HasWork reports whether the topic has a message that is ready or due.
func (o *Operator) HasWork(ctx context.Context, topic string) (bool, error) {
	if err := limits.CheckTopic(topic); err != nil {
		return false, err
	}
	var held bool
	heads, err := o.Census.Read(ctx, []string{topic}, census.AnyLane, func(q *dbsqlc.Queries, from census.Floors) (err error) {
		held, err = q.HasHeldWork(ctx, topic, from.Dues[0])
		return err
	})
	if err != nil {
		return false, errs.Topic(topic, "look for work", err)
	}
	return len(heads.Ready) > 0 || slices.ContainsFunc(heads.Waiting, census.Waiting.HasDueMessage) || held, nil
}
