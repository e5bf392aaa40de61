package operate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// These have the fields of the root package's types of the same names, which document them.
type (
	Count struct {
		N      int64
		Capped bool
	}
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
	}
	StuckKey struct {
		Key            string
		MessageID      int64
		Attempts       int
		LastError      string
		Since, RetryAt time.Time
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
)

// Stats describes the given topics, or with none every known topic, in order of name.
func (o *Operator) Stats(ctx context.Context, topics ...string) ([]TopicStats, error) {
	for _, topic := range topics {
		if err := limits.CheckTopic(topic); err != nil {
			return nil, err
		}
	}
	stats, err := o.stats(ctx, slices.Compact(slices.Sorted(slices.Values(topics))))
	if err != nil {
		return nil, fmt.Errorf("pgoutbox: read statistics: %w", err)
	}
	return stats, nil
}

func (o *Operator) stats(ctx context.Context, topics []string) ([]TopicStats, error) {
	filled := len(topics)
	if len(topics) == 0 {
		var err error
		if topics, filled, err = o.knownTopics(ctx); err != nil || len(topics) == 0 {
			return nil, err
		}
	}
	limit := min(max(countBudget/max(filled, 1), leastCounted), mostCounted)

	stats, byTopic := make([]TopicStats, len(topics)), make(map[string]*TopicStats, len(topics))
	for i, topic := range topics {
		stats[i].Topic, byTopic[topic] = topic, &stats[i]
	}
	var counts []dbsqlc.TopicCountsRow
	var stuck []dbsqlc.StuckKeysRow
	heads, err := o.Census.Read(ctx, topics, census.EveryLane, func(q *dbsqlc.Queries, from census.Floors) (err error) {
		counts, err = q.TopicCounts(ctx, dbsqlc.TopicCountsParams{
			Topics: topics, Floors: from.IDs, Span: from.Span, DueFloors: from.Dues, Held: from.Held, DefaultTtl: o.DefaultTTL,
			Cap: int32(limit + 1), // One more than the limit tells a full count from a capped one.
		})
		return err
	}, func(q *dbsqlc.Queries, from census.Floors) (err error) {
		stuck, err = q.StuckKeys(ctx, dbsqlc.StuckKeysParams{Topics: topics, DueFloors: from.Dues, Cap: int32(limit / 10), MaxKeys: mostStuckKeys})
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, row := range counts {
		byTopic[row.Topic].setCounts(row, int64(limit))
	}
	for _, head := range heads.Ready {
		s := byTopic[head.Topic]
		s.OldestReadyAge = max(s.OldestReadyAge, head.Now.Time.Sub(head.Since.Time))
	}
	for _, row := range stuck {
		s := byTopic[row.Topic]
		s.StuckKeys = append(s.StuckKeys, StuckKey{row.Key, row.ID, int(row.Attempts), row.LastError, row.FailedAt.Time, row.DueAt.Time})
	}
	clients, err := o.DB.TopicClients(ctx, topics)
	for _, row := range clients {
		byTopic[row.Topic].addClient(row)
	}
	return stats, err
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

// setCounts fills in the counts. The messages on a timer are counted in one scan
// and those of held keys in another, so the counts from a scan are capped together.
func (s *TopicStats) setCounts(row dbsqlc.TopicCountsRow, limit int64) {
	count := func(n int64, capped bool) Count { return Count{min(n, limit), capped || n > limit} }
	timersCapped := row.Due+row.Delayed+row.TimedRetrying > limit
	heldCapped := row.HeldBack+row.HeldRetrying > limit
	s.Ready = count(row.Ready+row.Due, timersCapped && row.Due > 0)
	s.Delayed = count(row.Delayed, timersCapped)
	s.Retrying = count(row.TimedRetrying+row.HeldRetrying, timersCapped || heldCapped)
	s.HeldBack = count(row.HeldBack, heldCapped)
	s.Dead = count(row.Dead, false)
	s.Expired, s.TTL, s.Paused, s.Exclusive = row.Expired, row.Ttl, row.Paused, row.Exclusive
	if row.OldestDue.Valid {
		s.OldestReadyAge = row.Now.Time.Sub(row.OldestDue.Time)
	}
}

func (s *TopicStats) addClient(row dbsqlc.TopicClientsRow) {
	client := Consumer{row.Host, int(row.Pid), row.StartedAt.Time, row.SeenAt.Time, row.LastError, row.FailingSince.Time}
	if row.Holds {
		s.Holder = &client
	}
	if row.Consumes {
		s.Consumers = append(s.Consumers, client)
	}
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
