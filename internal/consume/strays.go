package consume

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/claim"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/floor"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
	"github.com/pgoutbox/pgoutbox/internal/support/health"
)

// A stray is a message where no claim looks: below a floor, or waiting for a hold that is
// not there. The library makes none. But rows can come by another road, such as logical
// replication, with ids that this database never issued. So a client looks now and then.
// The floors of due times need no such look, since they are relearned every minute.

const (
	// straysEvery is the longest that a client usually waits between two looks.
	straysEvery = time.Minute
	// A look passes the dead rows that floors spare a claim. So the wait after one
	// is at least straysRest times as long as it took, up to straysLongest.
	straysRest    = 100
	straysLongest = 10 * time.Minute
	straysLimit   = 5 * time.Minute
	mostUnheld    = 10_000
)

// strayFinder is the loop that looks for strays in a client's topics.
type strayFinder struct {
	*Consumer
	// behind says that the last look has warned of the sequence.
	behind bool
}

func (s *strayFinder) run(ctx context.Context) {
	var failures health.Streak
	usual := min(s.MaintenanceInterval, straysEvery)
	for rest := usual; backoff.Sleep(ctx, rest); {
		started := time.Now()
		err := s.look(ctx)
		if rest = max(usual, min(straysRest*time.Since(started), straysLongest)); err != nil {
			rest = max(usual, time.Second)
		}
		if failures.Record(err) == 1 && ctx.Err() == nil {
			s.Log.Warn().Err(err).Msg("pgoutbox: could not look for messages that claims have passed over")
		}
	}
}

func (s *strayFinder) look(ctx context.Context) error {
	// The floors are read first. A row that the query then sees below one cannot have been
	// delivered in between, and have raised it. Nor can it be a late commit: these are not the provisional floors.
	topics := map[string]*topic{}
	for _, t := range s.allTopics() { // A pattern's comes last, and is the one in use.
		topics[t.Name] = t
	}
	floors := map[string]*floor.View{}
	for name, t := range topics {
		if view := t.Claims.Floors.View(); view.Epoch != 0 {
			floors[name] = view
		}
	}
	if len(floors) == 0 {
		return nil
	}
	names := slices.Collect(maps.Keys(floors))

	ctx, cancel := context.WithTimeout(ctx, straysLimit)
	defer cancel()
	firsts, err := s.DB.FirstIDs(ctx, names)
	if err != nil {
		return err
	}
	s.checkSequence(firsts)
	found := map[string]int64{} // the id of one stray in each topic
	for _, first := range firsts {
		if view := floors[first.Topic]; view.Epoch == first.Epoch && first.ID < view.IDs[first.Lane] {
			found[first.Topic] = first.ID
			topics[first.Topic].Claims.Floors.Forget()
		}
	}
	err = s.restoreHolds(ctx, names, found)
	for name, id := range found {
		s.Log.Warn().Str("topic", name).Int64("id", id).
			Msg("pgoutbox: found messages that claims had passed over, as after a move by logical replication; they may arrive out of order")
		s.WakeUps.Announce(ctx, name)
	}
	return err
}

// restoreHolds gives a hold to each key whose messages wait for one in vain, and adds its topic to found.
func (s *strayFinder) restoreHolds(ctx context.Context, topics []string, found map[string]int64) error {
	keys, err := s.DB.UnheldKeys(ctx, mostUnheld, topics)
	if err != nil {
		return err
	}
	for _, k := range keys {
		restored, err := s.DB.RestoreHold(ctx, dbsqlc.RestoreHoldParams{
			Topic: k.Topic, Key: k.Key, Lane: k.Lane, FromID: k.ID, SlotLock: claim.LocksOf(s.DB.Schema, k.Topic).Slots + int64(k.Lane),
		})
		if err != nil {
			return err
		}
		if restored > 0 { // Otherwise a claim has the slot, and the next look tries again.
			found[k.Topic] = k.ID
		}
	}
	return nil
}

// checkSequence warns once of ids that the sequence has yet to issue.
func (s *strayFinder) checkSequence(firsts []dbsqlc.FirstIDsRow) {
	behind := slices.ContainsFunc(firsts, func(first dbsqlc.FirstIDsRow) bool { return first.ID > first.LastID })
	if behind && !s.behind {
		s.Log.Warn().Msg(`pgoutbox: the sequence message_ids is behind the stored messages, so new ones will overtake them; "pgoutbox doctor" gives the fix`)
	}
	s.behind = behind
}
