package dbwrap

import (
	"cmp"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// Time returns t as a query argument.
func Time(t time.Time) pgtype.Timestamptz { return pgtype.Timestamptz{Time: t, Valid: true} }

// UUID returns id as a query argument.
func UUID(id [16]byte) pgtype.UUID { return pgtype.UUID{Bytes: id, Valid: true} }

// Bool returns b as a query argument that could also be NULL.
func Bool(b bool) pgtype.Bool { return pgtype.Bool{Bool: b, Valid: true} }

// Interval returns d as a query argument that could also be NULL. See [Microseconds].
func Interval(d time.Duration) pgtype.Interval {
	return pgtype.Interval{Microseconds: Microseconds(d).Microseconds(), Valid: true}
}

// Microseconds cuts d to the precision of PostgreSQL. A stored zero means "not
// set", so a d that is not zero never becomes one.
func Microseconds(d time.Duration) time.Duration {
	return cmp.Or(d.Truncate(time.Microsecond), time.Duration(cmp.Compare(d, 0))*time.Microsecond)
}
