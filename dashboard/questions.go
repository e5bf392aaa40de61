package dashboard

import (
	"context"
	"fmt"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
)

// question is what the operator is asked before an action.
type question struct {
	Ask, Consequence, Button string
	// Danger says that the action destroys something.
	Danger bool
}

// asker words a question. It may add to the target what it has learned, for the page to show
// and the action to keep to.
type asker func(context.Context, *pgoutbox.Client, *target) (question, error)

// askToShare does not ask for what would be refused.
func askToShare(ctx context.Context, c *pgoutbox.Client, t *target) (question, error) {
	stats, err := readTopic(ctx, c, t.topic)
	if stats.Holder != nil {
		err = pgoutbox.ErrExclusiveLeaseHeld
	}
	return question{
		Ask: "Make the topic shared?", Button: "Make shared",
		Consequence: "Any consumer may then deliver it, and messages with no key lose their order. " +
			"A subscriber that asks for it exclusively makes it exclusive again.",
	}, err
}

// askAboutPending looks up the message's key, since an id alone does not show whose message it is.
func askAboutPending(q question) asker {
	return func(ctx context.Context, c *pgoutbox.Client, t *target) (question, error) {
		m, err := peekOne(ctx, c, *t)
		if err == nil {
			t.criteria, t.ids = criteria{key: m.Key, event: m.EventID}, t.ids[:1]
		}
		return q, err
	}
}

// endNow keeps the action to the messages that are dead or archived by now, which are those that the question counts.
func (t *target) endNow(ctx context.Context, c *pgoutbox.Client) error {
	server, err := readServer(ctx, c)
	t.until = server.At
	return err
}

func countLetters(ctx context.Context, c *pgoutbox.Client, t *target) (string, error) {
	if err := t.endNow(ctx, c); err != nil {
		return "", err
	}
	n, err := c.CountDead(ctx, t.deadFilter())
	return exactly(n, "dead letter"), err
}

func askToRedrive(ctx context.Context, c *pgoutbox.Client, t *target) (question, error) {
	letters, err := countLetters(ctx, c, t)
	return question{Ask: "Redrive " + letters + "?", Button: "Redrive", Consequence: "Each joins the end of its topic and key, with its attempts reset."}, err
}

func askToDeleteDead(ctx context.Context, c *pgoutbox.Client, t *target) (question, error) {
	letters, err := countLetters(ctx, c, t)
	return question{Ask: "Delete " + letters + "?", Button: "Delete", Danger: true, Consequence: "They will never be delivered. This cannot be undone."}, err
}

func askToReplay(ctx context.Context, c *pgoutbox.Client, t *target) (question, error) {
	if err := t.endNow(ctx, c); err != nil {
		return question{}, err
	}
	n, err := c.CountArchived(ctx, t.replayFilter())
	return question{
		Ask: "Replay " + exactly(n, "archived message") + "?", Button: "Replay",
		Consequence: "A copy of each joins the end of its topic and key. It keeps its event id, so a receiver that remembers the event drops it.",
	}, err
}

func askToPurge(ctx context.Context, c *pgoutbox.Client, t *target) (question, error) {
	t.criteria, t.ids = criteria{}, nil // A purge takes the whole topic, so the page must not show less.
	n, err := c.CountPending(ctx, t.topic)
	return question{
		Ask: "Purge " + exactly(n, "pending message") + "?", Button: "Purge", Danger: true,
		Consequence: "They will never be delivered, nor will any that are added before you confirm. Dead letters stay. This cannot be undone.",
	}, err
}

func askToExpire(ctx context.Context, c *pgoutbox.Client, t *target) (question, error) {
	q := question{Ask: "Use the default ttl?", Button: "Set ttl"}
	if t.ttl < 0 {
		q.Ask, q.Consequence = "Never expire this topic's messages?", "They stay until they are delivered or dead-lettered."
		return q, nil
	}
	if t.ttl > 0 {
		q.Ask = "Expire messages after " + humantext.FormatDuration(t.ttl) + "?"
	}
	n, err := c.CountPending(ctx, t.topic)
	q.Consequence = fmt.Sprintf("This applies at once to the %s too: any that are older expire undelivered.", exactly(n, "pending message"))
	return q, err
}

// askToErase gives up counting after a few seconds, since a header has no index to count by.
func askToErase(ctx context.Context, c *pgoutbox.Client, t *target) (question, error) {
	t.ids = nil // Erase takes all that match, so the page must not show less.
	where := "in every topic"
	if t.topic != "" {
		where = "in this topic"
	}
	limited, cancel := context.WithTimeout(ctx, searchFor)
	defer cancel()
	n, err := c.CountErasable(limited, t.findFilter())
	q := question{
		Ask: "Erase " + exactly(n, "message") + "?", Button: "Erase", Danger: true,
		Consequence: "This removes every message that matches " + where + ": pending, dead and archived, with all copies, " +
			"and any that are added before you confirm. The pending ones will never be delivered. This cannot be undone.\n\n" +
			"It does not reach what brokers and receivers have been sent, the database's WAL and backups, or dedup keys.",
	}
	if err != nil && limited.Err() != nil {
		q.Ask, err = "Erase every message that matches? Counting stopped at "+number(n)+".", ctx.Err()
	}
	return q, err
}
