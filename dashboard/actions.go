package dashboard

import (
	"context"

	"github.com/pgoutbox/pgoutbox"
)

// action is a change that the dashboard can make.
type action struct {
	needs needs
	// ask, if set, has the operator confirm first.
	ask asker
	// run returns how many messages it touched, also beside an error.
	run runner
	// back is the page to return to if the request names none.
	back string
	// removes says that the message is no longer where it was, so its own page is no place to return to.
	removes bool
	// sends says that it is done in order to get messages delivered.
	sends bool
	// done words the outcome, with the count in place of "#". none, if set, does so for a count of 0.
	done, none string
}

type runner func(context.Context, *pgoutbox.Client, target) (int64, error)

const (
	noRetries = "Nothing was waiting for a retry. It may have been delivered or given up on, or is being tried right now."
	noLetters = "No such dead letter was left. Someone may have redriven or deleted it already."
)

var actions = map[string]action{
	"pause":  {needs: needsTopic, back: "topic", done: "Paused on every instance.", run: onTopic((*pgoutbox.Client).Pause)},
	"resume": {needs: needsTopic, back: "topic", done: "Resumed.", sends: true, run: onTopic((*pgoutbox.Client).Resume)},
	"share": {
		needs: needsTopic, back: "topic", done: "The topic is shared.", ask: askToShare, run: onTopic((*pgoutbox.Client).MakeShared),
	},
	"expire": {
		needs: needsTopic | needsTTL, back: "topic", done: "The ttl is set.", ask: askToExpire,
		run: func(ctx context.Context, c *pgoutbox.Client, t target) (int64, error) {
			return 0, c.SetExpiration(ctx, t.topic, t.ttl)
		},
	},
	"retry": {
		needs: needsTopic, back: "topic", done: "Retrying # now.", none: noRetries, sends: true,
		run: func(ctx context.Context, c *pgoutbox.Client, t target) (int64, error) {
			return c.RetryNow(ctx, t.topic, t.key)
		},
	},
	"retry-all": {
		needs: needsTopic, back: "topic", done: "Retrying # now.", none: noRetries, sends: true,
		run: func(ctx context.Context, c *pgoutbox.Client, t target) (int64, error) {
			return c.RetryAll(ctx, t.topic)
		},
	},
	"purge": {
		needs: needsTopic, back: "topic", done: "Purged #.", none: "Nothing was pending, so nothing was purged.", ask: askToPurge,
		run: func(ctx context.Context, c *pgoutbox.Client, t target) (int64, error) { return c.Purge(ctx, t.topic) },
	},
	"dead-letter": {
		needs: needsTopic | needsIDs, back: "topic", done: "Moved the message to the dead letters.", removes: true,
		ask: askAboutPending(question{
			Ask: "Move the message to the dead letters?", Button: "Dead-letter",
			Consequence: "Later messages of its key go on without it. You can redrive it; it then comes after them.",
		}),
		run: func(ctx context.Context, c *pgoutbox.Client, t target) (int64, error) {
			return oneUnless(c.DeadLetter(ctx, t.topic, t.ids[0], "dead-lettered from the dashboard"))
		},
	},
	"delete": {
		needs: needsTopic | needsIDs, back: "messages", done: "Deleted the message.", removes: true,
		ask: askAboutPending(question{
			Ask: "Delete the message?", Button: "Delete", Danger: true, Consequence: "It will never be delivered. This cannot be undone.",
		}),
		run: func(ctx context.Context, c *pgoutbox.Client, t target) (int64, error) {
			return oneUnless(c.DeleteMessage(ctx, t.topic, t.ids[0]))
		},
	},
	// A selection and all that match are separate actions, so that an empty selection never means everything.
	"redrive":         {needs: needsIDs, back: "dead", done: "Redrove #.", none: noLetters, removes: true, sends: true, run: redrive},
	"redrive-all":     {needs: needsFilter, back: "dead", done: "Redrove #.", none: noLetters, sends: true, run: redrive, ask: askToRedrive},
	"delete-dead":     {needs: needsIDs, back: "dead", done: "Deleted #.", none: noLetters, removes: true, run: deleteDead, ask: askToDeleteDead},
	"delete-all-dead": {needs: needsFilter, back: "dead", done: "Deleted #.", none: noLetters, run: deleteDead, ask: askToDeleteDead},
	"replay": {
		needs: needsTopic | needsKeyOrEvent, back: "archive", done: "Replayed #.", none: "The archive has no such message.", sends: true, ask: askToReplay,
		run: func(ctx context.Context, c *pgoutbox.Client, t target) (int64, error) {
			return c.Replay(ctx, t.replayFilter())
		},
	},
	"erase": {
		needs: needsSubject, back: "search", done: "Erased #.", none: "No message matched, so none was erased.", ask: askToErase,
		run: func(ctx context.Context, c *pgoutbox.Client, t target) (int64, error) {
			return c.Erase(ctx, t.findFilter())
		},
	},
}

func onTopic(change func(*pgoutbox.Client, context.Context, string) error) runner {
	return func(ctx context.Context, c *pgoutbox.Client, t target) (int64, error) {
		return 0, change(c, ctx, t.topic)
	}
}

func oneUnless(err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return 1, nil
}

func redrive(ctx context.Context, c *pgoutbox.Client, t target) (int64, error) {
	return c.RedriveDead(ctx, t.deadFilter())
}

func deleteDead(ctx context.Context, c *pgoutbox.Client, t target) (int64, error) {
	return c.DeleteDead(ctx, t.deadFilter())
}
