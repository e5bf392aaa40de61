package importer

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox/internal/cli/importer/importersql"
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
	topics, err := im.oldTopics(ctx, hasTTLs)
	if err != nil {
		return nil, err
	}
	// With no topics, the JSON has an empty list, not null.
	plan := &Plan{Topics: make([]Topic, len(topics))}
	for i, t := range topics {
		ttl := time.Duration(t.TTLNanos)
		plan.Topics[i] = Topic{Name: t.Topic, Messages: t.Messages, TTLSeconds: ttl.Seconds(), ttl: ttl, firstID: t.FirstID, lastID: t.LastID}
		plan.Messages += t.Messages
	}
	plan.Left = plan.Messages
	return plan, nil
}

func (im *Importer) oldTopics(ctx context.Context, hasTTLs bool) ([]importersql.OldTopicsRow, error) {
	if hasTTLs {
		return im.queries(im.Pool).OldTopics(ctx)
	}
	rows, err := im.queries(im.Pool).OldTopicsWithoutTTLs(ctx)
	topics := make([]importersql.OldTopicsRow, len(rows))
	for i, row := range rows {
		topics[i] = importersql.OldTopicsRow(row)
	}
	return topics, err
}

// recognize insists on the exact columns, since an import empties the table that it is pointed at.
// The old library's first version has no table of topics, and so no ttls.
func (im *Importer) recognize(ctx context.Context) (hasTTLs bool, err error) {
	columns, err := im.oldColumns(ctx, "messages")
	switch {
	case err != nil:
		return false, err
	case len(columns) == 0:
		return false, fmt.Errorf("schema %q has no table of messages in this database", im.From)
	case !slices.Equal(columns, []string{"id bigint", "inserted_at timestamp with time zone", "payload jsonb", "topic text"}):
		return false, fmt.Errorf("the messages table of schema %q is not hatchet-dev/pgoutbox's: its columns are %q", im.From, columns)
	}
	columns, err = im.oldColumns(ctx, "topics")
	return slices.ContainsFunc(columns, func(column string) bool { return strings.HasPrefix(column, "expiration_nanos ") }), err
}

// oldColumns lists the columns of one of the old schema's tables, each as "name type".
func (im *Importer) oldColumns(ctx context.Context, table string) ([]string, error) {
	return im.queries(im.Pool).Columns(ctx, pgx.Identifier{im.From, table}.Sanitize())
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
