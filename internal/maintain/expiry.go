package maintain

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/census"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
)

// Each topic with a ttl is assigned to one client. But that one may be asleep,
// stuck, or have another default ttl. So once a message is expiryGrace overdue, any
// client removes it.
const expiryGrace = 2 * time.Second

// waitingLane stands for the table waiting, where a lane is expected.
const waitingLane = -1

// expiryRule is a topic's ttl, and whether the topic is assigned to this client.
type expiryRule struct {
	ttl  time.Duration
	mine bool
}

// expire removes the messages past their ttl, and returns how long until the next one is.
func (m *Maintainer) expire(ctx context.Context) (next time.Duration, err error) {
	limited, cancel := context.WithTimeout(ctx, statementLimit)
	defer cancel()
	rules, err := m.expiryRules(limited)
	var oldest []census.Ready
	if err == nil {
		oldest, err = m.oldest(limited, slices.Collect(maps.Keys(rules)))
	}
	if err != nil {
		return 0, fmt.Errorf("find expired messages: %w", err)
	}

	// A message added from now on cannot expire sooner than its ttl.
	next = m.Interval
	if m.DefaultTTL > 0 {
		next = min(next, m.DefaultTTL)
	}
	for _, rule := range rules {
		next = min(next, rule.ttl)
	}
	for _, head := range oldest {
		rule := rules[head.Topic]
		age := head.Now.Time.Sub(head.Since.Time)
		if !rule.mine {
			age -= expiryGrace
		}
		if age < rule.ttl {
			next = min(next, rule.ttl-max(age, 0))
			continue
		}
		more, laneErr := m.expireLane(ctx, head)
		if next, err = min(next, shortestSleep), errors.Join(err, laneErr); more {
			next = 0
		}
	}
	return next, err
}

// oldest returns the first ready message in each lane of the topics, and as
// waitingLane the oldest waiting one.
func (m *Maintainer) oldest(ctx context.Context, topics []string) ([]census.Ready, error) {
	heads, err := m.Census.Read(ctx, topics, census.EveryLane)
	if heads.EpochErased { // There are no floors without one, and there may be no consumer to write it.
		err = m.DB.StartEpoch(ctx, rand.Int64())
	}
	var waiting []string
	for _, head := range heads.Waiting {
		if head.HasMessages() {
			waiting = append(waiting, head.Topic)
		}
	}
	if err != nil || len(waiting) == 0 {
		return heads.Ready, err
	}
	rows, err := m.DB.OldestWaiting(ctx, waiting)
	for _, row := range rows {
		heads.Ready = append(heads.Ready, census.Ready{Topic: row.Topic, Lane: waitingLane, Since: row.Since, Now: row.Now})
	}
	return heads.Ready, err
}

// expiryRules lists the topics whose messages expire. Each has a number, by which
// it is assigned to one of the live sessions. Every client works that out for itself
// and gets the same answer, so a dead client's topics move as soon as its session ends.
func (m *Maintainer) expiryRules(ctx context.Context) (map[string]expiryRule, error) {
	stored, err := m.DB.StoredExpirations(ctx)
	if err != nil {
		return nil, err
	}
	ttls, numbers := map[string]time.Duration{}, map[string]uint32{}
	for _, topic := range stored {
		if ttls[topic.Name] = topic.Ttl; topic.Ttl > 0 {
			numbers[topic.Name] = uint32(len(numbers))
		}
	}
	if m.DefaultTTL > 0 {
		found, err := m.Census.List(ctx, census.AnyLane)
		if err != nil {
			return nil, err
		}
		for _, topic := range found.Filled() {
			if ttls[topic] == 0 {
				hash := fnv.New32a() // These come and go, so a position in the list would keep changing.
				_, _ = hash.Write([]byte(topic))
				ttls[topic], numbers[topic] = m.DefaultTTL, hash.Sum32()
			}
		}
	} else if len(numbers) == 0 {
		return nil, nil
	}

	term, err := m.Session.Term(ctx)
	if err != nil {
		return nil, err
	}
	maintainers, err := m.DB.Maintainers(ctx)
	if err != nil {
		return nil, err
	}
	rules := make(map[string]expiryRule, len(numbers))
	for topic, number := range numbers {
		rules[topic] = expiryRule{ttls[topic], len(maintainers) == 0 || maintainers[number%uint32(len(maintainers))] == term.ID}
	}
	return rules, nil
}

// expireLane removes the expired messages of one lane, from its first on.
func (m *Maintainer) expireLane(ctx context.Context, first census.Ready) (more bool, err error) {
	topic := first.Topic
	params := dbsqlc.ExpireParams{Topic: topic, Lane: first.Lane, AfterID: first.ID - 1, DefaultTtl: m.DefaultTTL}
	var total, released int64
	more, err = inPages(ctx, func(ctx context.Context, size int32) (bool, error) {
		params.MaxRows = size
		page, err := m.DB.Expire(ctx, params)
		if err != nil {
			return false, err
		}
		params.AfterID, total, released = page.LastID, total+page.Expired, released+page.Released
		m.Observer.Expired(ctx, topic, int(page.Expired))
		if page.DeadLettered {
			m.Observer.Dead(ctx, topic, int(page.Expired))
		}
		return page.More, nil
	})
	if total > 0 {
		m.Log.Warn().Str("topic", topic).Int64("count", total).Msg("pgoutbox: messages expired")
	}
	if released > 0 { // A key that was held back by an expired message can go on.
		m.Announce(ctx, topic)
	}
	return more, errs.Topic(topic, "expire", err)
}
