package rabbitmq

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/google/uuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// mostUnconfirmed bounds the memory that is kept for messages which never come
// again, because they were purged or another process delivered them.
const mostUnconfirmed = 64 * send.MaxRound

// messageKey names a message. One flusher may serve several outboxes, whose ids repeat.
type messageKey struct {
	id      int64
	eventID uuid.UUID
}

func keyOf(p *send.Parcel) messageKey { return messageKey{p.ID, p.EventID} }

// unconfirmed remembers the messages that were published and got no confirm.
//
// The broker confirms a message only if every queue takes it. While one is full or
// has failed, the others keep each publish all the same. So sending the whole batch
// at every retry would flood them with repeats.
type unconfirmed struct {
	mu sync.Mutex
	// lastTry numbers each message's last publish, in the order that they were made.
	lastTry map[messageKey]uint64
	tries   uint64
}

// record takes in how publishes ended. A nil confirm is for a message that was not sent.
func (u *unconfirmed) record(parcels []*send.Parcel, confirms []*amqp.DeferredConfirmation) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.lastTry == nil || len(u.lastTry) > mostUnconfirmed {
		u.lastTry = map[messageKey]uint64{}
	}
	for i, p := range parcels {
		switch {
		case confirms[i] == nil:
		case confirms[i].Acked():
			delete(u.lastTry, keyOf(p))
		default:
			u.tries++
			u.lastTry[keyOf(p)] = u.tries
		}
	}
}

// split parts the remembered parcels from the rest. Unless they must stay in order,
// it sorts them for probing.
func (u *unconfirmed) split(parcels []*send.Parcel, inOrder bool) (repeats, fresh []*send.Parcel) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.lastTry) == 0 {
		return nil, parcels
	}
	for _, p := range parcels {
		if u.lastTry[keyOf(p)] > 0 {
			repeats = append(repeats, p)
		} else {
			fresh = append(fresh, p)
		}
	}
	if !inOrder && len(repeats) > 1 {
		u.sortForProbing(repeats)
	}
	return repeats, fresh
}

// sortForProbing makes the probes take turns, so that the messages of a queue which
// stays full do not hide those whose queue has room again.
//
// An exchange may route by a header, and a thousand messages with one value of it should
// then get one turn between them. We cannot tell which header that is, so each retry
// makes a guess. The group that has waited longest comes first, and in it the message that has.
func (u *unconfirmed) sortForProbing(repeats []*send.Parcel) {
	groupOf := guessGrouping(repeats[rand.IntN(len(repeats))])
	groupsLastTry := map[string]uint64{}
	for _, p := range repeats {
		groupsLastTry[groupOf(p)] = max(groupsLastTry[groupOf(p)], u.lastTry[keyOf(p)])
	}
	slices.SortFunc(repeats, func(a, b *send.Parcel) int {
		return cmp.Or(
			cmp.Compare(groupsLastTry[groupOf(a)], groupsLastTry[groupOf(b)]),
			cmp.Compare(u.lastTry[keyOf(a)], u.lastTry[keyOf(b)]))
	})
}

// guessGrouping picks at random one of the headers that sample is sent with, and returns
// the function that reads it.
func guessGrouping(sample *send.Parcel) func(*send.Parcel) string {
	groupings := []func(*send.Parcel) string{
		// The repeats have one topic, so this makes one group. It gives every message a turn in the end.
		func(p *send.Parcel) string { return p.Topic },
		func(p *send.Parcel) string { return p.Key },
	}
	for name := range sample.Headers {
		groupings = append(groupings, func(p *send.Parcel) string { return p.Headers[name] })
	}
	return groupings[rand.IntN(len(groupings))]
}

func (u *unconfirmed) hasAny(parcels []*send.Parcel) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.ContainsFunc(parcels, func(p *send.Parcel) bool { return u.lastTry[keyOf(p)] > 0 })
}
