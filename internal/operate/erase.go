package operate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/scan"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

// erasingScanner is scanner for a filter that must be safe to erase by.
func (o *Operator) erasingScanner(f FindFilter) (scan.Scanner, error) {
	switch {
	case !f.ByContent() && (f.Topic == "" || len(f.States) == 0):
		return scan.Scanner{}, fmt.Errorf("pgoutbox: erase: %w: name an event id, a key, a header or an error, or both a topic and its states", errs.ErrEmptyFilter)
	case f.Limit != 0 || f.After != "":
		return scan.Scanner{}, errs.Option("FindFilter", "Erase takes every match, so Limit and After must not be set")
	}
	return o.scanner(f)
}

// goesByProgress reports whether a pending message can come to match, or cease to, as it is worked on.
func (f FindFilter) goesByProgress() bool {
	named, unnamed := false, false
	for _, state := range scan.States {
		if state != scan.Dead && state != scan.Archived {
			has := slices.Contains(f.States, state)
			named, unnamed = named || has, unnamed || !has
		}
	}
	return f.Error != "" || named && unnamed
}

// Erase deletes every message that matches, and says how many.
//
// A scan sees each message that keeps its id. The trouble is with those that a fan-out, a redrive
// or a replay adds under a new id, behind the scan. Erase notes the last id when it begins.
//
//   - A copy with a lower id is of a transaction that was open then. The first sweep meets its
//     original locked, and waits for that transaction. So the second sweep sees the copy.
//   - Copies with a higher id are few enough to be read in one statement. See catchUp.
//
// A filter that goes by the error, or by some of the pending states, gets only one sweep. Once a key's
// first message is erased, the next becomes ready and may fail. It would then match, though nobody meant it.
func (o *Operator) Erase(ctx context.Context, f FindFilter) (int64, error) {
	s, err := o.erasingScanner(f)
	if err != nil {
		return 0, err
	}
	e := erasure{Operator: o, filter: f, scanner: s, oneSweep: f.goesByProgress(), touched: map[string]bool{}, held: map[slot][]string{}}
	if err := errors.Join(e.run(ctx), e.cleanUp(ctx)); err != nil {
		return e.total, fmt.Errorf("pgoutbox: erase: %w", err)
	}
	return e.total, nil
}

// erasure is one call of Erase.
type erasure struct {
	*Operator
	filter  FindFilter
	scanner scan.Scanner
	total   int64
	// oneSweep also puts off cleanUp to the end, so that no released message can match.
	oneSweep bool
	// touched has the topics that it has erased from since the last cleanUp, and held the keys of waiting messages.
	touched map[string]bool
	held    map[slot][]string
}

func (e *erasure) run(ctx context.Context) error {
	began, err := e.DB.ReadSequence(ctx)
	if err != nil {
		return err
	}
	e.scanner.LastID = max(began.LastID, 1)
	// The first sweep takes all that is free before it waits, since one flush may hang for long.
	if err := e.sweep(ctx, waitAtTheEnd); err != nil || e.oneSweep {
		return err
	}
	if err := e.sweep(ctx, waitAfterEachStage); err != nil {
		return err
	}
	return e.catchUp(ctx, began.LastID, began.Now.Time)
}

// waiting says when a sweep waits for the busy messages that it has met. If it waited at
// once, the next flush would take those that it has not come to.
type waiting uint8

const (
	waitAtTheEnd waiting = iota
	// waitAfterEachStage lets a later stage see what became of them, such as a row in the archive.
	waitAfterEachStage
)

// sweep scans everything once, and erases what it finds.
func (e *erasure) sweep(ctx context.Context, when waiting) error {
	s := &e.scanner
	var busy []scan.Match
	for s.Position = (scan.Position{}); !s.Done(); {
		stage := s.Position.Stage
		matches, err := s.Next(ctx, pageSize)
		if err != nil {
			return err
		}
		left, _, err := e.try(ctx, matches)
		if err != nil {
			return err
		}
		if busy = append(busy, left...); s.Done() || when == waitAfterEachStage && s.Position.Stage != stage {
			if _, err := e.insist(ctx, busy); err != nil {
				return err
			}
			busy = nil
		}
		if e.filter.Progress != nil {
			e.filter.Progress(s.Scanned, "")
		}
	}
	return nil
}

// catchUp erases the matches that have been added since the erasure began. One that slips away may have
// been copied, and so may one in the archive. So it looks again, but only for those events. Otherwise
// a producer that keeps adding matches would keep it going for ever.
func (e *erasure) catchUp(ctx context.Context, afterID int64, since time.Time) error {
	var chased map[uuid.UUID]bool
	for chased == nil || len(chased) > 0 {
		matches, err := e.scanner.Recent(ctx, afterID, since)
		if err != nil {
			return err
		}
		matches = slices.DeleteFunc(matches, func(m scan.Match) bool { return chased != nil && !chased[m.EventID] })
		slipped, err := e.insist(ctx, matches)
		if err != nil {
			return err
		}
		chased = map[uuid.UUID]bool{}
		for _, m := range matches {
			if m.State == scan.Archived {
				chased[m.EventID] = true
			}
		}
		for _, m := range slipped {
			chased[m.EventID] = true
		}
	}
	return nil
}

// insist tries until each of the messages is erased or has gone, and returns those that went by themselves.
func (e *erasure) insist(ctx context.Context, matches []scan.Match) (slipped []scan.Match, err error) {
	for tries := 1; ; tries++ {
		busy, gone, err := e.try(ctx, matches)
		if slipped = append(slipped, gone...); err != nil || len(busy) == 0 {
			return slipped, err
		}
		matches = busy
		pauseBeforeTry(ctx, tries)
	}
}

// try erases the messages that nobody is using. Of the others, it returns those that a flush,
// a detached call, a redrive or a replay has, and those that are no longer there.
func (e *erasure) try(ctx context.Context, matches []scan.Match) (busy, gone []scan.Match, err error) {
	for batch := range slices.Chunk(matches, pageSize) {
		rows, err := e.DB.EraseMessages(ctx, eraseParams(batch))
		if err != nil {
			return nil, nil, err
		}
		seen := make([]bool, len(batch))
		for _, r := range rows {
			m := batch[r.Place-1]
			seen[r.Place-1] = true
			if !r.Erased {
				busy = append(busy, m)
				continue
			}
			e.total++
			e.touched[m.Topic] = true
			if at := (slot{m.Topic, m.Lane}); r.Waited && (m.Key != "" || m.Lane == 0) {
				e.held[at] = append(e.held[at], m.Key)
			}
		}
		for i, m := range batch {
			if !seen[i] {
				gone = append(gone, m)
			}
		}
		progress.Report(ctx, e.total)
		if e.oneSweep {
			continue
		}
		if err := e.cleanUp(ctx); err != nil {
			return nil, nil, err
		}
	}
	return busy, gone, nil
}

func eraseParams(matches []scan.Match) (p dbsqlc.EraseMessagesParams) {
	for _, m := range matches {
		p.Topics, p.Lanes, p.Ids = append(p.Topics, m.Topic), append(p.Lanes, m.Lane), append(p.Ids, m.ID)
		p.DeliveredAts = append(p.DeliveredAts, pgtype.Timestamptz{Time: m.At, Valid: m.State == scan.Archived})
	}
	return p
}

// slot is a lane of a topic.
type slot struct {
	topic string
	lane  int16
}

// cleanUp removes what the messages that were just erased have left in other tables.
//
// It goes on for a while after ctx has ended. A second Erase would not find these topics and keys again.
func (e *erasure) cleanUp(ctx context.Context) error {
	topics, keys := slices.Collect(maps.Keys(e.touched)), e.held
	if len(topics) == 0 {
		return nil
	}
	e.touched, e.held = map[string]bool{}, map[slot][]string{}
	caller := ctx
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	defer cancel()
	defer context.AfterFunc(caller, func() { time.AfterFunc(5*time.Second, cancel) })()
	return errors.Join(e.releaseKeys(ctx, keys), e.DB.EraseTopicErrors(ctx, topics))
}

// releaseKeys follows the erasure of waiting messages with these keys. A hold that has others behind it
// is made due. One that has none is removed, since it has the key in it and no consumer may come.
func (o *Operator) releaseKeys(ctx context.Context, keys map[slot][]string) error {
	topics := map[string]bool{}
	for at, keys := range keys {
		topics[at.topic] = true
		err := o.DB.Together(ctx,
			dbwrap.Step{Call: func(q *dbsqlc.Queries) error { return q.SetLocal(ctx, "{lock_timeout,100}") }},
			dbwrap.Step{Call: func(q *dbsqlc.Queries) error {
				return q.Lock(ctx, claim.LocksOf(o.DB.Schema, at.topic).Slots+int64(at.lane))
			}},
			dbwrap.Step{Call: func(q *dbsqlc.Queries) error { return q.DropEmptyHolds(ctx, keys, at.topic) }})
		// If a claim keeps the slot, there is a consumer, and it removes the holds once they are due.
		if err != nil && dbwrap.Code(err) != dbwrap.LockNotAvailable {
			return err
		}
	}
	for topic := range topics {
		if err := o.releaseOrphanedHolds(ctx, topic); err != nil {
			return err
		}
		o.Announce(ctx, topic)
	}
	return nil
}
