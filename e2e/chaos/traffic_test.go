package chaos

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/rig"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
)

const (
	keysPerTopic = 24
	// keysPerPattern is small, so that one batch often has a key in several topics.
	keysPerPattern = 8
	longestRun     = 20
	errorPause     = 100 * time.Millisecond
	// A consumer sets a producer aside once two of its looks, a quarter of a second apart, have seen it open.
	setAsideWithin = 750 * time.Millisecond
)

// A flush that uses its transaction takes another path through the outbox, so each kind of topic comes both ways.
var topics = union(map[string]history.Topic{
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

	// The topics of a pattern all use the same keys. A key that is troubled in one is healthy in the others.
	"tenant.no-retries": {Pattern: "tenant.*"},
	"troubled.a":        {Pattern: "troubled.*", Retries: true, Troubled: map[string]history.Trouble{"0": history.Failing, "1": history.Failing}},
	"troubled.b":        {Pattern: "troubled.*", Retries: true, Troubled: map[string]history.Trouble{"2": history.Failing, "3": history.Snoozed}},
	"detaching.a":       {Pattern: "detaching.*", Retries: true, Detaches: true, Troubled: map[string]history.Trouble{"0": history.Hung, "1": history.Slow}},
	"detaching.b":       {Pattern: "detaching.*", Retries: true, Detaches: true, Troubled: map[string]history.Trouble{"2": history.Slow, "3": history.Failing}},
},
	numbered(7, history.Topic{Pattern: "tenant.*", Retries: true}),
	numbered(8, history.Topic{Pattern: "*.ledger", Retries: true, Ledger: true}),
	numbered(4, history.Topic{Pattern: "troubled.*", Retries: true, Neighbour: true}),
	numbered(2, history.Topic{Pattern: "detaching.*", Retries: true, Detaches: true, Neighbour: true}),
)

// numbered returns n topics of a pattern, each with a number in place of the star.
func numbered(n int, topic history.Topic) map[string]history.Topic {
	some := map[string]history.Topic{}
	for i := range n {
		some[strings.Replace(topic.Pattern, "*", strconv.Itoa(i), 1)] = topic
	}
	return some
}

func union(all map[string]history.Topic, more ...map[string]history.Topic) map[string]history.Topic {
	for _, some := range more {
		maps.Copy(all, some)
	}
	return all
}

// subscriptions has the topics of each pattern, and each other topic under its own name.
var subscriptions = func() map[string][]string {
	all := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		subscription := cmp.Or(topics[name].Pattern, name)
		all[subscription] = append(all[subscription], name)
	}
	return all
}()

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
	subscriptionNames = slices.Sorted(maps.Keys(subscriptions))
	// batchPatterns show the destination whole batches, so it sees which of them mix topics.
	batchPatterns   = []string{"tenant.*", "*.ledger", "troubled.*"}
	exclusiveTopics = []string{"exclusive-keyed", "exclusive-ledger"}
)

// someMessages makes 1 to longestRun messages for one subscription.
func someMessages(random *rand.Rand, subscription string) []wire.Message {
	return bulkOfMessages(random, subscription, 1)
}

// bulkOfMessages makes bulk times as many, for the same number of statements: under a pattern, bulk messages in a row go to one topic.
func bulkOfMessages(random *rand.Rand, subscription string, bulk int) []wire.Message {
	if topics[subscriptions[subscription][0]].Detaches {
		// Here each message costs a call, and on a busy machine a transaction too. In bulk they would take most of a run's time.
		bulk = 1
	}
	msgs := make([]wire.Message, bulk*(1+random.IntN(longestRun)))
	var topic string
	troubled := slices.Sorted(maps.Keys(topics[subscription].Troubled))
	for i := range msgs {
		if i%bulk == 0 {
			topic = subscriptions[subscription][random.IntN(len(subscriptions[subscription]))]
		}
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
		case "exclusive-ledger": // One order for all, with no keys.
		default: // one of a pattern's
			switch roll {
			case 0:
				msg.Delay = time.Duration(random.IntN(300)) * time.Millisecond
			case 1, 2:
				msg.Priority = random.IntN(4)
			default:
				msg.Key = strconv.Itoa(random.IntN(keysPerPattern))
			}
		}
		msgs[i] = msg
	}
	return msgs
}

func everySubscription(random *rand.Rand) (msgs []wire.Message) {
	for _, subscription := range subscriptionNames {
		msgs = append(msgs, someMessages(random, subscription)...)
	}
	return msgs
}

// produce runs one transaction after another, at no more than rate messages a second.
func (r *run) produce(ctx context.Context, producer *rig.Node, random *rand.Rand, rate float64) {
	for ctx.Err() == nil {
		var msgs []wire.Message
		bulk := 1 + random.IntN(r.bulk)
		for range 1 + random.IntN(3) {
			msgs = append(msgs, bulkOfMessages(random, subscriptionNames[random.IntN(len(subscriptionNames))], bulk)...)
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
		msgs := someMessages(random, subscriptionNames[random.IntN(len(subscriptionNames))])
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

// commitAtOnce is a roll that has transact neither roll back nor wait.
const commitAtOnce = 3

// transact uses the pool's transaction and the client's in turn.
func (r *run) transact(producer *rig.Node, msgs []wire.Message, roll int) error {
	begin := producer.Begin
	if r.transactions.Add(1)%2 == 0 {
		begin = producer.BeginGathering
	}
	tx, err := begin(msgs)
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
