package dashboard

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

const (
	recordEvery  = 10 * time.Second
	statsTimeout = 15 * time.Second
)

// reading is the statistics of every topic. Requests share it, so nothing in it is ever modified.
type reading struct {
	// topics has the worst first.
	topics  []pgoutbox.TopicStats
	history []sample
	// goodUntil is when it is too old to show, and changes is the sampler's count as it began.
	goodUntil time.Time
	changes   int64
}

// sampler reads the statistics, and remembers them for the charts.
type sampler struct {
	client *pgoutbox.Client
	// changes counts the actions that have ended. A page must show their effect, so each outdates the latest reading.
	changes atomic.Int64
	// turn is a lock that a request can give up waiting for. It guards latest.
	turn   chan struct{}
	latest reading
}

func newSampler(client *pgoutbox.Client) *sampler {
	return &sampler{client: client, turn: make(chan struct{}, 1)}
}

// read returns the latest reading, or takes a new one if that is out of date.
func (s *sampler) read(ctx context.Context) (reading, error) {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return reading{}, fmt.Errorf("wait for the statistics: %w", ctx.Err())
	}
	began, changes := time.Now(), s.changes.Load()
	if began.Before(s.latest.goodUntil) && s.latest.changes == changes {
		return s.latest, nil
	}
	topics, err := s.client.Stats(ctx)
	if err != nil {
		return reading{}, err
	}
	s.latest = reading{
		topics: triage.WorstFirst(topics, triage.Filter{}), history: extend(s.latest.history, newSample(began, topics)),
		goodUntil: time.Now().Add(reuseFor(time.Since(began))), changes: changes,
	}
	return s.latest, nil
}

// reuseFor says how long the open pages share a reading. With thousands of topics a reading
// is slow, so it is kept longer, and the database spends about a tenth of its time on them.
// The upper limit is below recordEvery, so that Record seldom finds one to reuse.
func reuseFor(took time.Duration) time.Duration {
	return min(max(9*took, time.Second), 8*time.Second)
}

func (s *sampler) record(ctx context.Context, log zerolog.Logger) {
	ticker := time.NewTicker(recordEvery)
	defer ticker.Stop()
	for {
		if _, err := s.read(ctx); err != nil && ctx.Err() == nil {
			log.Warn().Err(err).Msg("dashboard could not read the statistics")
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// readTopic reads one topic by itself. Its counts then go far higher than when all topics share the limit.
func readTopic(ctx context.Context, client *pgoutbox.Client, topic string) (pgoutbox.TopicStats, error) {
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	stats, err := client.Stats(ctx, topic)
	if err != nil {
		return pgoutbox.TopicStats{}, err
	}
	return stats[0], nil
}

// readServer is for a page that needs only the database's clock, and whether it is a standby.
// The statistics of any topic tell both, and those of an empty one cost least.
func readServer(ctx context.Context, client *pgoutbox.Client) (pgoutbox.TopicStats, error) {
	return readTopic(ctx, client, "pgoutbox-dashboard-clock")
}
