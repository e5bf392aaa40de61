package importer

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

// Plan is what an import will do and, after [Importer.Run], what it did.
type Plan struct {
	Topics   []Topic `json:"topics"`
	Messages int64   `json:"messages"`
	Moved    int64   `json:"moved"`
	// Left counts what is still in the old table, including what was added meanwhile.
	Left int64 `json:"left"`
}

// Topic is one topic's part of a plan.
type Topic struct {
	Name     string `json:"topic"`
	Messages int64  `json:"messages"`
	Moved    int64  `json:"moved"`
	// TTLSeconds is the ttl to copy. It is 0 if there is none, or if the outbox has its own.
	TTLSeconds float64 `json:"ttl_seconds"`

	ttl time.Duration
	// The bounds keep a producer that is still running from making the import endless.
	firstID, lastID int64
}

// Plan counts what there is to move. It changes nothing.
func (im *Importer) Plan(ctx context.Context) (*Plan, error) {
	hasTTLs, err := im.recognize(ctx)
	if err != nil {
		return nil, err
	}
	ttls := "SELECT ''::text AS topic, 0::bigint AS nanos WHERE false"
	if hasTTLs {
		// A ttl that the outbox already has is newer, perhaps set since the last run.
		ttls = `SELECT topic, expiration_nanos AS nanos FROM ` + im.table("topics") + ` old
			WHERE expiration_nanos > 0 AND NOT EXISTS (
				SELECT FROM ` + pgx.Identifier{im.To, "topics"}.Sanitize() + ` own WHERE own.name = old.topic COLLATE "C" AND own.ttl <> '0')`
	}
	rows, err := im.Pool.Query(ctx, `
		SELECT topic, coalesce(messages, 0), coalesce(first, 1), coalesce(last, 0), coalesce(nanos, 0)
		FROM (SELECT topic, count(*) AS messages, min(id) AS first, max(id) AS last FROM `+im.table("messages")+` GROUP BY topic) pending
		FULL JOIN (`+ttls+`) ttls USING (topic)
		ORDER BY topic`)
	if err != nil {
		return nil, err
	}
	plan := &Plan{}
	plan.Topics, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (t Topic, err error) {
		var nanos int64
		err = row.Scan(&t.Name, &t.Messages, &t.firstID, &t.lastID, &nanos)
		t.ttl = time.Duration(nanos)
		t.TTLSeconds = t.ttl.Seconds()
		plan.Messages += t.Messages
		return t, err
	})
	plan.Left = plan.Messages
	return plan, err
}

// recognize insists on the exact columns, since an import empties the table that it is pointed at.
// The old library's first version has no table of topics, and so no ttls.
func (im *Importer) recognize(ctx context.Context) (hasTTLs bool, err error) {
	var columns []string
	err = im.Pool.QueryRow(ctx, `
		SELECT ARRAY(
			SELECT attname || ' ' || format_type(atttypid, NULL) FROM pg_attribute
			WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attname
		), EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass($2) AND attname = 'expiration_nanos')`,
		im.table("messages"), im.table("topics")).Scan(&columns, &hasTTLs)
	switch {
	case err != nil:
		return false, err
	case len(columns) == 0:
		return false, fmt.Errorf("schema %q has no table of messages in this database", im.From)
	case !slices.Equal(columns, []string{"id bigint", "inserted_at timestamp with time zone", "payload jsonb", "topic text"}):
		return false, fmt.Errorf("the messages table of schema %q is not hatchet-dev/pgoutbox's: its columns are %q", im.From, columns)
	}
	return hasTTLs, nil
}

// String returns a table of the topics.
func (p *Plan) String() string {
	if len(p.Topics) == 0 {
		return "Nothing to import.\n"
	}
	table := terminal.NewTable("TOPIC", "MESSAGES", "MOVED", "TTL")
	for _, t := range p.Topics {
		ttl := "-"
		if t.ttl > 0 {
			ttl = terminal.Duration(t.ttl)
		}
		table.Row(terminal.Excerpt(t.Name, 80), strconv.FormatInt(t.Messages, 10), strconv.FormatInt(t.Moved, 10), ttl)
	}
	return table.String()
}
