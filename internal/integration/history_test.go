package integration

import (
	"fmt"
	"slices"

	"pgregory.net/rapid"

	"github.com/pgoutbox/pgoutbox"
)

type fate string

const (
	fateUncommitted fate = "uncommitted"
	fateRolledBack  fate = "rolled back"
	fatePending     fate = "pending"
	fateDelivered   fate = "delivered"
	fateDead        fate = "dead"
)

// entry is what the history knows of a message. Times are on the history's own clock.
type entry struct {
	payload, key       string
	fate               fate
	tx                 int
	addedAt, visibleAt int
}

// history checks each thing that happens to a topic's messages against the guarantees.
type history struct {
	t         *rapid.T
	exclusive bool
	// name starts each payload, to keep those of several histories apart.
	name      string
	clock     int
	entries   []*entry
	byPayload map[string]*entry
}

func (h *history) tick() int {
	h.clock++
	return h.clock
}

func (h *history) added(tx int, key string) pgoutbox.MessageOpts {
	e := &entry{payload: fmt.Sprint(h.name, "m", len(h.entries)), key: key, fate: fateUncommitted, tx: tx, addedAt: h.tick()}
	h.entries = append(h.entries, e)
	h.byPayload[e.payload] = e
	return pgoutbox.MessageOpts{Key: key, Payload: []byte(e.payload)}
}

func (h *history) ended(tx int, outcome fate) {
	for _, e := range h.entries {
		if e.tx == tx {
			e.fate, e.visibleAt = outcome, h.tick()
		}
	}
}

// settled records what one pass delivered, in order, and every dead letter there is after it.
func (h *history) settled(delivered, dead []string) {
	for _, payload := range dead {
		if e := h.byPayload[payload]; e.fate != fateDead {
			h.move(e, fateDead)
		}
	}
	for _, payload := range delivered {
		e := h.byPayload[payload]
		h.move(e, fateDelivered)
		for _, other := range h.entries {
			if other.fate == fatePending && h.precedes(other, e) {
				h.t.Fatalf("key %q: %s overtook %s", e.key, e.payload, other.payload)
			}
		}
	}
}

func (h *history) move(e *entry, to fate) {
	if e.fate != fatePending {
		h.t.Fatalf("%s is %s, and was %s", e.payload, to, e.fate)
	}
	e.fate = to
}

func (h *history) precedes(a, b *entry) bool {
	if a.key != b.key || (a.key == "" && !h.exclusive) {
		return false
	}
	return (a.tx == b.tx && a.addedAt < b.addedAt) || a.visibleAt < b.addedAt
}

// redriven treats the dead letters as newly added, in one transaction.
func (h *history) redriven(payloads []string) {
	tx := h.tick()
	for _, payload := range payloads {
		e := h.byPayload[payload]
		e.tx, e.addedAt = tx, h.tick()
	}
	h.ended(tx, fatePending)
}

// with returns the sorted payloads of the messages that have this fate.
func (h *history) with(want fate) []string {
	var found []string
	for _, e := range h.entries {
		if e.fate == want {
			found = append(found, e.payload)
		}
	}
	slices.Sort(found)
	return found
}
