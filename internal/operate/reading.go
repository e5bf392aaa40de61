package operate

import (
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/diagnosis"
	"github.com/pgoutbox/pgoutbox/internal/verdict"
)

// topicReading gathers what the queries of Stats say of one topic.
type topicReading struct {
	TopicStats
	// facts has, until the end, only what the diagnosis needs and TopicStats lacks.
	facts diagnosis.Facts
}

// setCounts fills in the counts. The messages on a timer are counted in one scan
// and those of held keys in another, so the counts from a scan are capped together.
func (r *topicReading) setCounts(row dbsqlc.TopicCountsRow, limit int64) {
	count := func(n int64, capped bool) Count { return Count{N: min(n, limit), Capped: capped || n > limit} }
	timersCapped := row.Due+row.Delayed+row.TimedRetrying+row.TimedFlushing > limit
	heldCapped := row.HeldBack+row.HeldRetrying+row.HeldFlushing > limit
	snoozed := row.TimedSnoozed + row.HeldSnoozed
	r.Ready = count(row.Ready+row.Due+row.TimedFlushing+row.HeldFlushing, timersCapped && row.Due > 0)
	r.Delayed = count(row.Delayed, timersCapped)
	r.Retrying = count(row.TimedRetrying+row.HeldRetrying, timersCapped || heldCapped)
	r.Snoozed = count(snoozed, r.Retrying.Capped && snoozed > 0)
	r.HeldBack = count(row.HeldBack, heldCapped)
	r.Dead = count(row.Dead, false)
	r.Expired, r.TTL, r.Paused, r.Exclusive = row.Expired, row.Ttl, row.Paused, row.Exclusive
	r.At, r.Standby, r.Detached = row.Now.Time, row.Standby, row.Detached
	if row.OldestDue.Valid {
		r.OldestReadyAge = row.Now.Time.Sub(row.OldestDue.Time)
	}

	r.facts.ReadySince = row.ReleasedSince.Time
	r.facts.Retries = diagnosis.Trouble{Count: count(row.TimedRetrying-row.TimedSnoozed, timersCapped), Since: row.FailedSince.Time, Cause: row.FailedWith}
	r.facts.Snoozes = diagnosis.Trouble{
		Count: count(row.TimedSnoozed, timersCapped && row.TimedSnoozed > 0),
		Since: row.SnoozedSince.Time, Cause: strings.TrimPrefix(row.SnoozedWith, verdict.SnoozedPrefix),
	}
	r.facts.Detached = diagnosis.Trouble{Count: Count{N: row.Detached}, Since: row.DetachedSince.Time}
	// A mass of delayed messages caps the timers, but says nothing of how many are waiting.
	r.facts.Waiting = Count{
		N:      r.Ready.N + r.Retrying.N + r.HeldBack.N,
		Capped: r.Ready.Capped || heldCapped || timersCapped && row.TimedRetrying > 0,
	}
}

// addStuckKey must be given the failing keys and then the snoozed ones, each the oldest first.
func (r *topicReading) addStuckKey(row dbsqlc.StuckKeysRow, holdsLimit int64) {
	key := newStuckKey(dbsqlc.ListStuckKeysRow{
		Key: row.Key, ID: row.ID, Attempts: row.Attempts, LastError: row.LastError, FailedAt: row.FailedAt, DueAt: row.DueAt,
	})
	if len(r.StuckKeys) < mostStuckKeys {
		r.StuckKeys = append(r.StuckKeys, key)
	}
	trouble := diagnosis.Trouble{Count: Count{N: min(row.OfKind, holdsLimit), Capped: row.Holds > holdsLimit}, Since: key.Since, Cause: key.LastError}
	kind := &r.facts.StuckKeys
	if key.Snoozed {
		kind = &r.facts.SnoozedKeys
	} else if key.Key == "" {
		r.facts.OrderStuck = &trouble
	}
	if kind.N == 0 {
		*kind = trouble
	}
}

// isCapped reports whether some count stopped early.
func (r *topicReading) isCapped() bool {
	return r.Ready.Capped || r.Retrying.Capped || r.Dead.Capped || r.facts.StuckKeys.Capped || r.facts.SnoozedKeys.Capped
}

func (r *topicReading) addClient(row dbsqlc.TopicClientsRow) {
	if !row.Live {
		r.noteDeparture(row.SeenAt.Time)
		r.facts.Doubtful = r.facts.Doubtful || row.Doubtful
		return
	}
	client := Consumer{row.Host, int(row.Pid), row.StartedAt.Time, row.SeenAt.Time, row.LastError, row.FailingSince.Time}
	if row.OfPattern && r.Ready.N == 0 { // The error is the whole pattern's, and holds up only new messages.
		client.LastError, client.FailingSince = "", time.Time{}
	}
	if row.Holds {
		r.Holder = &client
	}
	if row.Consumes {
		r.Consumers = append(r.Consumers, client)
	}
}

func (r *topicReading) noteDeparture(at time.Time) {
	if at.After(r.facts.LeftAt) {
		r.facts.LeftAt = at
	}
}

// mayHaveHistory reports whether setHistory could change the diagnosis. For most topics it cannot.
func (r *topicReading) mayHaveHistory() bool {
	return r.Paused || r.facts.Waiting.N > 0 || r.Dead.N > 0
}

func (r *topicReading) setHistory(row dbsqlc.TopicHistoriesRow) {
	r.noteDeparture(row.LeftAt.Time)
	r.facts.PausedAt = row.PausedAt.Time
	r.facts.Dead = diagnosis.Trouble{Count: r.Dead, Since: row.DeadSince.Time, Cause: row.DeadWith}
	r.facts.Outage = diagnosis.Outage{Since: row.FailingSince.Time, Latest: row.FailedAt.Time, Cause: row.FailingWith, Refusing: row.Refusing, NoPolicy: row.NoPolicy}
}

// diagnosed returns the finished statistics.
func (r *topicReading) diagnosed(behindAfter time.Duration) TopicStats {
	f := &r.facts
	f.Now, f.BehindAfter, f.HeldBack = r.At, behindAfter, r.HeldBack
	f.Paused, f.Exclusive, f.Held, f.Consumed = r.Paused, r.Exclusive, r.Holder != nil, len(r.Consumers) > 0
	if since := r.At.Add(-r.OldestReadyAge); r.OldestReadyAge > 0 && (f.ReadySince.IsZero() || since.Before(f.ReadySince)) {
		f.ReadySince = since
	}
	r.mergeOutages()
	r.Stuck, r.Findings = f.StuckKeys.Count, diagnosis.Of(*f)
	return r.TopicStats
}

// mergeOutages makes the topic's outage and its consumers' errors agree. The topic's is the
// only one to outlast a restart. But any consumer's delivery ends it, so a consumer that
// fails while others do not is known only from its own error.
func (r *topicReading) mergeOutages() {
	f := &r.facts
	stored := f.InOutage()
	if !stored {
		f.Outage = diagnosis.Outage{}
	}
	// A consumer's row keeps its error until its next pass, and on a quiet topic there may be
	// none. And a client of the first release reports an error for one bad message too.
	believable := stored || r.Ready.N > 0 || r.Retrying.N-r.Snoozed.N >= diagnosis.SeveralMessages
	for i := range r.Consumers {
		c, h := &r.Consumers[i], r.Holder
		holds := h != nil && h.Host == c.Host && h.PID == c.PID && h.StartedAt.Equal(c.StartedAt)
		switch {
		case c.FailingSince.IsZero():
		case !believable, r.Exclusive && !holds:
			c.LastError, c.FailingSince = "", time.Time{}
		case stored:
			if f.Outage.Cause = c.LastError; f.Outage.Since.Before(c.FailingSince) {
				c.FailingSince = f.Outage.Since
			}
		case f.Outage.Since.IsZero():
			f.Outage = diagnosis.Outage{Since: c.FailingSince, Cause: c.LastError, Host: c.Host}
		}
		if holds {
			*h = *c
		}
	}
}
