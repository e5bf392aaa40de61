// Package scan searches an outbox's messages: the pending ones, then the dead letters,
// then the archive. It reads a page at a time, so no statement is long and no snapshot
// is kept, however few rows match. It changes and locks nothing.
//
// # Invariants
//
//   - The stages are read in the order in which a message passes through them. So a
//     message that keeps its id, and exists throughout a scan, is seen at least once.
//     Those that get a new id can be missed: redriven ones, and the copies of a replay
//     or a fan-out. [Scanner.Recent] is for them.
//   - A payload leaves the database only for a message that matches.
//
// The package has no locks.
package scan

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/headers"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/sqlc"
)

// pageRows is how many rows one statement reads at most.
const pageRows = 10_000

// Match is a message that a scan has found.
type Match struct {
	// Message has its payload and headers only if the scan is InFull. So it is with LastError.
	sqlc.Message
	LastError string
	State     State
	Lane      int16
	// At is when it is due, died or was delivered, as its state has it.
	At time.Time
	// Position is where a scan goes on after it.
	Position Position
}

// Scanner is one scan. Set its fields, and call Next until it is Done.
type Scanner struct {
	DB *dbwrap.DB
	Criteria
	// InFull asks for all of each message, and not only for what identifies it.
	InFull bool
	// NewestFirst is the order of dead letters, by id, and of the archive, by time of delivery.
	// The archive can be read oldest first only with a topic.
	NewestFirst bool
	// LastID, unless it is 0, lets the scan skip pending messages with a higher id.
	// Then it ends however fast they are added.
	LastID int64

	Position Position
	// Scanned counts the rows that have been read.
	Scanned int64
}

// Done reports whether nothing is left to read.
func (s *Scanner) Done() bool {
	for s.Position.Stage < Finished && !s.Covers(s.Position.Stage) {
		s.Position = Position{Stage: s.Position.Stage + 1}
	}
	return s.Position.Stage == Finished
}

// Covers reports whether the stage can have a match.
func (c Criteria) Covers(stage Stage) bool {
	if stage == InArchive && c.errorText() != "" { // It keeps no errors.
		return false
	}
	return c.States == nil || slices.ContainsFunc(c.States, func(state State) bool { return stageOf(state) == stage })
}

func stageOf(state State) Stage {
	switch state {
	case Dead:
		return InDead
	case Archived:
		return InArchive
	}
	return InPending
}

// Next reads a page, and returns up to most matches. A page with none is not the end.
func (s *Scanner) Next(ctx context.Context, most int) ([]Match, error) {
	params := s.params()
	params.MaxMatches = int64(most)
	s.aim(&params)
	rows, err := s.DB.Scan(ctx, params)
	if err != nil {
		return nil, err
	}
	next := Position{Stage: s.Position.Stage + 1}
	if len(rows) > 0 {
		last := rows[len(rows)-1]
		s.Scanned += last.Place
		if !last.EndsPage || last.Place == pageRows {
			next = positionOf(last)
		}
	}
	s.Position = next
	return s.matches(rows), nil
}

// Recent returns every match whose id is above afterID, as of one moment. That id must
// have been the last one drawn at the time since. It has no use for the scanner's position.
func (s *Scanner) Recent(ctx context.Context, afterID int64, since time.Time) ([]Match, error) {
	params := s.params()
	params.Path, params.AfterID, params.AfterAt, params.MaxMatches = "recent", afterID, dbwrap.Time(since), math.MaxInt64
	rows, err := s.DB.Scan(ctx, params)
	return s.matches(rows), err
}

// params returns the arguments that say what matches.
func (s *Scanner) params() dbsqlc.ScanParams {
	p := dbsqlc.ScanParams{
		Topic: s.Topic, Key: s.Key, EventID: pgtype.UUID{Bytes: s.EventID, Valid: s.EventID != uuid.Nil}, Ids: s.IDs,
		HeaderPatterns: headers.LikePatterns(s.Headers), States: s.States,
		Since: TimeBound(s.Since, pgtype.NegativeInfinity), Before: TimeBound(s.Before, pgtype.Infinity),
		InFull: s.InFull, NewestFirst: s.NewestFirst, PageRows: pageRows,
	}
	if p.States == nil {
		p.States = States
	}
	if text := s.errorText(); text != "" {
		p.Error, p.OtherCases, p.OwnCases = foldCase(s.DB.Storable(text)) // It is looked for as it would be stored.
	}
	return p
}

// aim chooses the index that narrows the stage most, and where in it the page starts.
func (s *Scanner) aim(p *dbsqlc.ScanParams) {
	from := s.Position
	switch from.Stage {
	case InPending:
		from = s.skipAhead(from)
		p.Path, p.AfterID, p.LastLane = "pending", from.ID, lane.Count
		if s.Key != "" {
			p.LastLane = lane.Of(s.Key, 0)
		}
	case InDead:
		p.Path = "dead"
		p.AfterAt, p.AfterID = from.after(s.NewestFirst)
	default:
		p.Path = "archive"
		p.AfterAt, p.AfterID = from.after(s.NewestFirst)
		if from.ID == 0 && !s.NewestFirst {
			p.AfterAt = p.Since
		}
	}
	p.AfterTopic, p.AfterLane = from.topic, from.lane

	switch indexed := from.Stage != InPending; {
	case s.IDs != nil:
		p.Path += " by id"
	case indexed && s.EventID != uuid.Nil:
		p.Path += " by event"
	case indexed && s.Key != "":
		p.Path += " by key"
	case s.Topic != "":
		p.Path += " by topic"
	}
}

// skipAhead moves a position among the pending messages past the lanes that can have no match.
func (s *Scanner) skipAhead(p Position) Position {
	if s.LastID != 0 && p.ID > s.LastID {
		p.lane, p.ID = p.lane+1, 0
	}
	if s.Key == "" {
		return p
	}
	if own := lane.Of(s.Key, 0); p.lane < own {
		p.lane, p.ID = own, 0
	} else if p.lane > own {
		p.lane, p.ID = lane.Count, 0
	}
	return p
}

func (s *Scanner) matches(rows []dbsqlc.ScanRow) []Match {
	matches := make([]Match, 0, len(rows))
	for _, r := range rows {
		if !r.Hit || !headers.Has(r.Headers, s.Headers) {
			continue
		}
		matches = append(matches, Match{LastError: r.LastError, State: r.State, Lane: r.Lane, At: r.At.Time, Position: positionOf(r), Message: sqlc.Message{
			ID: r.ID, InsertedAt: r.InsertedAt, Topic: r.Topic, Payload: r.Payload, EventID: r.EventID.Bytes,
			Key: r.Key, Headers: headers.Decode(r.Headers), Priority: lane.Priority(r.Lane), Attempts: int(r.Attempts),
		}})
	}
	return matches
}

func positionOf(r dbsqlc.ScanRow) Position {
	p := Position{Stage: stageOf(r.State), ID: r.ID}
	switch p.Stage {
	case InPending:
		p.topic, p.lane = r.Topic, r.Lane
	case InArchive:
		p.topic, p.at = r.Topic, r.At.Time.UnixMicro()
	}
	return p
}
