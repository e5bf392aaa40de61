package operate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgoutbox/pgoutbox/internal/scan"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// maxSearches is how often Find searches at most, while dead letters keep being redriven under it.
const maxSearches = 3

// FindFilter is the root package's type, which documents the fields.
type FindFilter struct {
	scan.Criteria
	After    string
	Limit    int
	Progress func(scanned int64, cursor string)
}

// scanner checks the filter, and returns a scan for it.
func (o *Operator) scanner(f FindFilter) (scan.Scanner, error) {
	s := scan.Scanner{DB: o.DB, Criteria: f.Criteria, NewestFirst: true}
	for _, state := range f.States {
		if !slices.Contains(scan.States, state) {
			return s, errs.Option("FindFilter.States", fmt.Sprintf("%q is not one of: %s", state, strings.Join(scan.States, ", ")))
		}
	}
	if after := strings.TrimSpace(f.After); after != "" {
		var ok bool
		if s.Position, ok = scan.ParseCursor(after); !ok {
			return s, errs.Option("FindFilter.After", fmt.Sprintf("%.100q is not a cursor", after))
		}
	}
	return s, cmp.Or(f.Check("FindFilter"), limits.AtLeast("FindFilter.Limit", f.Limit, 0))
}

func (f FindFilter) report(s *scan.Scanner) {
	if f.Progress != nil {
		f.Progress(s.Scanned, s.Position.Cursor())
	}
}

// Find returns a page of the messages that match, and after an error those found so far.
//
// A letter that is redriven meanwhile may land among the pending messages that have been read,
// and be gone when the dead ones are. So Find notes the letters first, and starts again if one vanishes.
func (o *Operator) Find(ctx context.Context, f FindFilter) ([]scan.Match, error) {
	s, err := o.scanner(f)
	if err != nil {
		return nil, err
	}
	s.InFull = true
	start, limit := s.Position, cmp.Or(f.Limit, defaultListLimit)
	for searches := 1; ; searches++ {
		letters, err := lettersAhead(ctx, s, limit)
		if err != nil {
			return nil, fmt.Errorf("pgoutbox: find: %w", err)
		}
		found, err := fillPage(ctx, &s, limit, f.report)
		if err != nil {
			return found, fmt.Errorf("pgoutbox: find: %w", err)
		}
		if len(found) == limit || searches == maxSearches || len(without(letters, found)) == 0 {
			return found, nil
		}
		s.Position = start
		f.report(&s)
	}
}

// lettersAhead returns the first page of the dead letters that the scan will come to after its pending messages.
func lettersAhead(ctx context.Context, s scan.Scanner, limit int) ([]scan.Match, error) {
	if s.Done() || s.Position.Stage != scan.InPending || !s.Covers(scan.InDead) {
		return nil, nil
	}
	s.Position, s.InFull = scan.Position{Stage: scan.InDead}, false
	return s.Next(ctx, limit)
}

// fillPage scans until it has limit matches. A message that has moved on, and is seen again, is listed where it was seen last.
func fillPage(ctx context.Context, s *scan.Scanner, limit int, afterEach func(*scan.Scanner)) (found []scan.Match, err error) {
	for len(found) < limit && !s.Done() {
		matches, err := s.Next(ctx, limit-len(found))
		if err != nil {
			return found, err
		}
		found = append(without(found, matches), matches...)
		afterEach(s)
	}
	return found, nil
}

// without removes from matches those that have the id of one of the others.
func without(matches, others []scan.Match) []scan.Match {
	ids := make(map[int64]bool, len(others))
	for _, m := range others {
		ids[m.ID] = true
	}
	return slices.DeleteFunc(matches, func(m scan.Match) bool { return ids[m.ID] })
}

// CountErasable returns how many messages Erase would take.
func (o *Operator) CountErasable(ctx context.Context, f FindFilter) (int64, error) {
	s, err := o.erasingScanner(f)
	if err != nil {
		return 0, err
	}
	total, err := count(ctx, &s, f.report)
	if err != nil {
		return total, fmt.Errorf("pgoutbox: count what to erase: %w", err)
	}
	return total, nil
}

// count scans to the end.
func count(ctx context.Context, s *scan.Scanner, afterEach func(*scan.Scanner)) (total int64, err error) {
	for !s.Done() {
		matches, err := s.Next(ctx, countSize)
		if err != nil {
			return total, err
		}
		total += int64(len(matches))
		afterEach(s)
	}
	return total, nil
}

// unwatched is the afterEach of a scan whose progress nobody follows.
func unwatched(*scan.Scanner) {}
