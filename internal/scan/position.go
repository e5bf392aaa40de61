package scan

import (
	"encoding/base64"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/lane"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// Stage is one of the parts of the outbox that a scan reads in turn.
type Stage int

// The stages, in the order in which a message can pass through them.
const (
	InPending Stage = iota
	InDead
	InArchive
	Finished
)

// Position is how far a scan has come. The zero value is before every message.
type Position struct {
	Stage Stage
	// ID is that of the last row that was read, or 0 at the start of a stage or of a lane.
	// The other fields are the rest of that row's place in its index.
	ID    int64
	topic string
	lane  int16
	at    int64 // when it was delivered, in Unix microseconds
}

const cursorFormat = "%d.%d.%d.%d.t%s"

// Cursor returns the position as text that needs no quoting in a URL or a shell.
func (p Position) Cursor() string {
	return fmt.Sprintf(cursorFormat, p.Stage, p.ID, p.lane, p.at, base64.RawURLEncoding.EncodeToString([]byte(p.topic)))
}

// ParseCursor undoes [Position.Cursor], and reports false for any other text.
func ParseCursor(cursor string) (p Position, ok bool) {
	// Sscanf fails for a topic that is empty. Whether the rest was read shows in the round trip below.
	var encoded string
	_, _ = fmt.Sscanf(cursor, cursorFormat, &p.Stage, &p.ID, &p.lane, &p.at, &encoded)
	topic, _ := base64.RawURLEncoding.DecodeString(encoded)
	p.topic = string(topic)
	year := time.UnixMicro(p.at).Year()
	return p, p.Cursor() == cursor && p.Stage >= InPending && p.Stage <= Finished && p.ID >= 0 && p.lane >= 0 && p.lane <= lane.Count &&
		year >= 1 && year <= 9999 && limits.TextProblem("topic", p.topic, limits.Topic) == ""
}

// after returns the time and the id that the next row of the dead letters or the archive lies beyond.
func (p Position) after(newestFirst bool) (pgtype.Timestamptz, int64) {
	if p.ID == 0 && newestFirst {
		return TimeBound(time.Time{}, pgtype.Infinity), math.MaxInt64
	}
	return dbwrap.Time(time.UnixMicro(p.at)), p.ID
}

// TimeBound returns t, or for the zero time the open end of a range.
func TimeBound(t time.Time, open pgtype.InfinityModifier) pgtype.Timestamptz {
	if t.IsZero() {
		return pgtype.Timestamptz{InfinityModifier: open, Valid: true}
	}
	return dbwrap.Time(t)
}
