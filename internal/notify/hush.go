package notify

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
)

const (
	// reviewEvery is how often a hush is renewed or ended. Its locks are good for a second at least, and longestLock at most.
	reviewEvery, longestLock = 500 * time.Millisecond, 2 * time.Second
	// A topic is worth a hush after notesToHush notes between two reviews. A hushed one still
	// gets a note from 1 transaction in 61, so notesToKeep stands for about 250 a second.
	notesToHush, notesToKeep = 8, 2
	// askEvery limits how often pg_locks is read, to see whether commits are queueing.
	askEvery = 100 * time.Millisecond
	// mostHushed bounds the locks that a listener holds, in a table that the whole server shares.
	mostHushed = 32
)

// husher keeps the SQL function add_message from notifying, while that is slowing its callers down.
//
// Transactions that have run NOTIFY commit one at a time, and nothing follows up for a producer in
// SQL. So each must notify, unless somebody has promised to wake its topic. A listener makes that
// promise when it hears a topic often and sees commits queueing. It has the [repeater] wake the topic
// for everybody, and takes an advisory lock that add_message looks for.
//
// No subscriber may depend on another's process for long. So the lock's key has the current second
// in it, and runs out though a frozen listener keeps it. And the statement that takes it tells
// every listener, as do the repeats. Once it has run out, each makes up for any wake-ups that were not sent.
//
// A husher belongs to its listener's goroutine.
type husher struct {
	listener *listener
	queries  *dbsqlc.Queries // on the listener's current connection

	// heard counts each topic's notes from add_message since the last review.
	heard    map[string]int
	reviewAt time.Time
	// wanted has the topics that have become worth a hush, and are not yet asked about.
	wanted []string
	askAt  time.Time

	hushed map[string]*hush
	// runsOut has the time by which each topic's hush is over, whichever listener's it is.
	runsOut map[string]time.Time
}

// hush is one topic's.
type hush struct {
	keys       []int64 // of the locks, which each renewal replaces
	endRepeats func()
}

func newHusher(l *listener) *husher {
	return &husher{listener: l, heard: map[string]int{}, hushed: map[string]*hush{}, runsOut: map[string]time.Time{}}
}

// hear takes in a note that the listener has a handler for. text is the note as it came.
func (h *husher) hear(note Note, text string) {
	topic := note.Topic
	if note.Hushed {
		h.runsOut[topic] = time.Now().Add(longestLock)
	}
	if !isFromSQL(text) {
		return
	}
	h.heard[topic]++
	if h.heard[topic]%notesToHush == 0 && h.hushed[topic] == nil && len(h.hushed)+len(h.wanted) < mostHushed && !slices.Contains(h.wanted, topic) {
		h.wanted = append(h.wanted, topic)
	}
}

// isDue reports whether act has something to do now.
func (h *husher) isDue() bool {
	now := time.Now()
	return now.After(h.reviewAt) || len(h.wanted) > 0 && now.After(h.askAt)
}

// mayWaitUntil returns at, or the earlier time at which act must be called even if no note comes.
func (h *husher) mayWaitUntil(at time.Time) time.Time {
	if len(h.hushed)+len(h.runsOut) > 0 && h.reviewAt.Before(at) {
		return h.reviewAt
	}
	return at
}

// act begins, renews and ends hushes. After an error the connection must be closed, which frees its locks.
func (h *husher) act(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	switch {
	case time.Now().After(h.reviewAt):
		return h.review(ctx)
	case h.isDue():
		return h.hushWanted(ctx)
	default:
		return nil
	}
}

// hushWanted hushes the topics that are heard often, if commits are queueing. If they
// are not, each producer's own NOTIFY is quicker than the repeats, and costs little.
func (h *husher) hushWanted(ctx context.Context) error {
	wanted := h.wanted
	h.wanted, h.askAt = nil, time.Now().Add(askEvery)
	queueing, err := h.queries.CommitsAreQueueing(ctx)
	if err == nil && queueing {
		err = h.lock(ctx, wanted)
	}
	if dbwrap.Code(err) == dbwrap.InsufficientPrivilege {
		h.askAt = time.Now().Add(time.Hour)
		h.listener.Log.Warn().Err(err).Msg("pgoutbox: the listener lacks a right, so add_message goes on notifying however busy it is")
		return nil
	}
	return err
}

// review renews the hushes of the topics that are still busy, and ends the others.
func (h *husher) review(ctx context.Context) error {
	for topic, at := range h.runsOut {
		if time.Now().After(at) {
			h.listener.repeater.added(Note{Topic: topic}.encode())
			delete(h.runsOut, topic)
		}
	}

	var oldKeys []int64
	var busy []string
	for topic, hush := range h.hushed {
		if oldKeys, hush.keys = append(oldKeys, hush.keys...), nil; h.heard[topic] >= notesToKeep {
			busy = append(busy, topic)
		}
	}
	clear(h.heard)
	if h.reviewAt = time.Now().Add(reviewEvery); len(h.hushed) == 0 {
		return nil
	}
	// A session may hold one lock twice. So the new ones come first, and there is no gap.
	if err := h.lock(ctx, busy); err != nil {
		return err
	}
	if err := h.queries.Unhush(ctx, oldKeys); err != nil {
		return err
	}
	maps.DeleteFunc(h.hushed, func(_ string, hush *hush) bool {
		if hush.keys == nil {
			hush.endRepeats()
		}
		return hush.keys == nil
	})
	return nil
}

// lock hushes those of the topics that no other listener has.
func (h *husher) lock(ctx context.Context, topics []string) error {
	notes := make([]string, len(topics))
	for i, topic := range topics {
		notes[i] = Note{Topic: topic, Hushed: true}.encode()
	}
	locks, err := h.queries.Hush(ctx, h.listener.Channel, topics, notes)
	for _, lock := range locks {
		if h.hushed[lock.Topic] == nil {
			h.hushed[lock.Topic] = &hush{endRepeats: h.listener.repeater.hush(Note{Topic: lock.Topic, Hushed: true}.encode())}
		}
		h.hushed[lock.Topic].keys = append(h.hushed[lock.Topic].keys, lock.Key)
	}
	return err
}

// leaveConnection ends this listener's hushes. Closing the connection would free the
// locks too, but perhaps only after the last repeat.
func (h *husher) leaveConnection(ctx context.Context) {
	if len(h.hushed) == 0 {
		return
	}
	ctx, cancel := dbwrap.Uninterrupted(ctx, time.Second)
	defer cancel()
	clear(h.heard)
	_ = h.review(ctx) // If the connection is lost, they run out as any do.
	for _, hush := range h.hushed {
		hush.endRepeats()
	}
	clear(h.hushed)
}
