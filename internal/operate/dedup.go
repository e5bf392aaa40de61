package operate

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/errs"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

// DedupFilter has the fields of the root package's type, which documents them.
type DedupFilter struct{ Topic, Key, Prefix string }

func (f DedupFilter) check() error {
	switch {
	case f.Key == "" && f.Prefix == "":
		return fmt.Errorf("pgoutbox: erase dedup keys: %w: name a key or a prefix", errs.ErrEmptyFilter)
	case f.Key != "" && f.Prefix != "":
		return errs.Option("DedupFilter", "set Key or Prefix, not both")
	}
	var topicErr error
	if f.Topic != "" {
		topicErr = limits.CheckTopic(f.Topic)
	}
	return cmp.Or(topicErr, checkKey("DedupFilter.Key", f.Key), checkKey("DedupFilter.Prefix", f.Prefix))
}

// CountDedupKeys returns how many dedup keys match. Only the command needs that, to ask
// before it erases them, so the public API has no such method.
func CountDedupKeys(ctx context.Context, db *dbwrap.DB, f DedupFilter) (int64, error) {
	return scanDedupKeys(ctx, db, f, "count", dbsqlc.ScanDedupKeysParams{})
}

// EraseDedupKeys deletes the dedup keys that match, and says how many.
func (o *Operator) EraseDedupKeys(ctx context.Context, f DedupFilter) (int64, error) {
	return scanDedupKeys(ctx, o.DB, f, "erase", dbsqlc.ScanDedupKeysParams{Erase: true})
}

// scanDedupKeys reads the keys in pages. A topic's matches lie together, so it skips the rest of each topic.
func scanDedupKeys(ctx context.Context, db *dbwrap.DB, f DedupFilter, verb string, p dbsqlc.ScanDedupKeysParams) (total int64, err error) {
	if err := f.check(); err != nil {
		return 0, err
	}
	p.Topic, p.Prefix, p.Exact, p.PageRows = f.Topic, f.Key+f.Prefix, f.Key != "", pageSize
	p.FromTopic, p.FromKey = f.Topic, p.Prefix
	for tries := 1; ; {
		page, err := db.ScanDedupKeys(ctx, p)
		if err != nil {
			return total, fmt.Errorf("pgoutbox: %s dedup keys: %w", verb, err)
		}
		total += page.Taken
		progress.Report(ctx, total)
		if page.Locked { // Waiting for several keys at once could deadlock with a producer.
			pauseBeforeTry(ctx, tries)
			tries++
			continue
		}
		if page.NextTopic == "" {
			return total, nil
		}
		p.FromTopic, p.FromKey = page.NextTopic, max(page.NextKey, p.Prefix)
		if p.FromKey != p.Prefix && (p.Exact || !strings.HasPrefix(p.FromKey, p.Prefix)) {
			p.FromTopic, p.FromKey = page.NextTopic+"\x01", "" // No name has a NUL, so none lies between the two.
		}
	}
}
