package chaos

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/rig"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
)

const (
	keysPerTopic = 24
	longestRun   = 20
	errorPause   = 100 * time.Millisecond
	// A consumer sets a producer aside once two of its looks, a quarter of a second apart, have seen it open.
	setAsideWithin = 750 * time.Millisecond
)

// A flush that uses its transaction takes another path through the outbox, so each kind of topic comes both ways.
var topics = map[string]history.Topic{
	"shared":           {Retries: true},
	"shared-ledger":    {Retries: true, Ledger: true},
	"keyed":            {Retries: true},
	"keyed-ledger":     {Retries: true, Ledger: true},
	"exclusive-keyed":  {Exclusive: true},
	"exclusive-ledger": {Exclusive: true, Retries: true, Ledger: true},

	"troubled": {Retries: true, Troubled: troubledKeys(map[history.Trouble]int{history.Failing: 5, history.Snoozed: 2})},
	"detaching": {Retries: true, Detaches: true, Troubled: troubledKeys(map[history.Trouble]int{
		history.Failing: 2, history.Snoozed: 1, history.Slow: 4, history.Hung: 2,
	})},
}

// troubledKeys names so many keys of each kind.
func troubledKeys(counts map[history.Trouble]int) map[string]history.Trouble {
	keys := map[string]history.Trouble{}
	for trouble, count := range counts {
		for i := range count {
			keys[string(trouble)+"-"+strconv.Itoa(i)] = trouble
		}
	}
	return keys
}

var (
	topicNames      = slices.Sorted(maps.Keys(topics))
	exclusiveTopics = []string{"exclusive-keyed", "exclusive-ledger"}
)

// someMessages makes 1 to longestRun messages for one topic.
func someMessages(random *rand.Rand, topic string) []wire.Message {
	msgs := make([]wire.Message, 1+random.IntN(longestRun))
	troubled := slices.Sorted(maps.Keys(topics[topic].Troubled))
	for i := range msgs {
		msg := wire.Message{Topic: topic}
		switch roll := random.IntN(10); topic {
		case "shared", "shared-ledger":
			if roll == 0 {
				msg.Delay = time.Duration(1+random.IntN(300)) * time.Millisecond
			}
			msg.Priority = max(0, roll-6)
		case "keyed", "keyed-ledger", "exclusive-keyed":
			if roll > 0 {
				msg.Key = strconv.Itoa(random.IntN(keysPerTopic))
			}
		case "troubled", "detaching":
			if roll > 6 {
				msg.Key = troubled[random.IntN(len(troubled))]
			} else if roll > 0 {
				msg.Key = strconv.Itoa(random.IntN(keysPerTopic))
			}
		}
		msgs[i] = msg
	}
	return msgs
}

func everyTopic(random *rand.Rand) (msgs []wire.Message) {
	for _, topic := range topicNames {
		msgs = append(msgs, someMessages(random, topic)...)
	}
	return msgs
}

// produce runs one transaction after another, at no more than rate messages a second.
func (r *run) produce(ctx context.Context, producer *rig.Node, random *rand.Rand, rate float64) {
	for ctx.Err() == nil {
		var msgs []wire.Message
		for range 1 + random.IntN(3) {
			msgs = append(msgs, someMessages(random, topicNames[random.IntN(len(topicNames))])...)
		}
		next := time.Now().Add(time.Duration(float64(len(msgs)) / rate * float64(time.Second)))
		if err := r.transact(producer, msgs, random.IntN(20)); err != nil {
			time.Sleep(errorPause)
		}
		time.Sleep(time.Until(next))
	}
}

// linger runs transactions that stay open until the consumers' floors have left them behind.
// After each it adds to the same keys again, and those messages must not overtake.
func (r *run) linger(ctx context.Context, producer *rig.Node, random *rand.Rand) {
	for ctx.Err() == nil {
		msgs := someMessages(random, topicNames[random.IntN(len(topicNames))])
		tx, err := producer.Begin(msgs)
		time.Sleep(setAsideWithin + time.Duration(random.Int64N(int64(2*setAsideWithin))))
		switch {
		case err != nil:
		case random.IntN(5) == 0:
			tx.Rollback()
		case tx.Commit() == nil:
			r.lingered.Add(1)
			_ = r.transact(producer, msgs, random.IntN(20)) // The history has the outcome.
		}
	}
}

func (r *run) transact(producer *rig.Node, msgs []wire.Message, roll int) error {
	tx, err := producer.Begin(msgs)
	if err != nil {
		return err
	}
	switch roll {
	case 0:
		tx.Rollback()
		return nil
	case 1, 2:
		time.Sleep(30 * time.Millisecond) // so that ids commit out of order
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	r.committed.Add(int64(len(msgs)))
	return nil
}
