package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/redact"
	"github.com/pgoutbox/pgoutbox/internal/cli/report"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
	"github.com/pgoutbox/pgoutbox/internal/triage"
)

// refreshTimeout keeps a silent database from freezing a watch on old figures.
const refreshTimeout = 30 * time.Second

// statsCommand is "stats" and its flags.
type statsCommand struct {
	*operator

	name                       string
	states                     []string
	problems, stuckKeys, watch bool
	limit, page                int
	after                      int64
	interval, maxAge           time.Duration
}

// reading fetches a report. Its ages count back from now, the database's time.
type reading func(ctx context.Context) (_ fmt.Stringer, now time.Time, _ error)

func newStatsCommand(g *globals) *cobra.Command {
	s := &statsCommand{operator: newOperator(g, &cobra.Command{
		Use:   "stats [TOPIC...]",
		Short: "Show each topic's state and backlog, and what to do about its problems",
		Long: fmt.Sprintf(`Show each topic's state and backlog, and what to do about its problems.

The worst come first, a page at a time. With --json and no filter, limit or page,
it prints every topic, in order of name. A count that ends in + was capped: there
are at least that many.

The states, the worst first:
  %s`, strings.Trim(fmt.Sprint(triage.States()), "[]")),
		Example: `  pgoutbox stats --problems --watch
  pgoutbox stats --name 'tenant.*' --state failing,no_consumer
  pgoutbox stats --stuck-keys orders`,
		Args: namedArgs,
	})}
	flags := s.cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&s.problems, "problems", false, "only the topics with a warning, or worse")
	flags.StringSliceVar(&s.states, "state", nil, "only the topics in one of these `states`, separated by commas")
	flags.StringVar(&s.name, "name", "", "only the topics with this `text` in their name, in any case; * matches anything")
	flags.IntVarP(&s.limit, "limit", "n", 20, "list at most this `many`; 0 lists every topic")
	flags.IntVar(&s.page, "page", 1, "list the page of topics with this `number`")
	flags.BoolVar(&s.stuckKeys, "stuck-keys", false, "list one topic's stuck and snoozed keys, in place of the topics")
	flags.Var((*idFlag)(&s.after), "after", "with --stuck-keys, start after this message `id`")
	addMaxAgeFlag(s.cmd, &s.maxAge)
	flags.BoolVarP(&s.watch, "watch", "w", false, "refresh until interrupted")
	flags.Var(terminal.NewDurationFlag(&s.interval, 2*time.Second), "interval", "time between refreshes")
	// A variable that was set for another command, such as PGOUTBOX_LIMIT, must not hide topics from a script.
	commandLineOnly(s.cmd, "watch", "problems", "state", "name", "limit", "page", "stuck-keys", "after")
	s.options = func() []pgoutbox.OutboxOpt { return []pgoutbox.OutboxOpt{pgoutbox.WithBehindAfter(s.maxAge)} }
	return s.runs(s.run)
}

func (s *statsCommand) run(ctx context.Context, topics []string) error {
	if s.interval <= 0 {
		return errors.New("--interval must be positive")
	}
	plan := s.readTopics
	if s.stuckKeys {
		plan = s.readStuckKeys
	}
	read, err := plan(topics)
	if err != nil {
		return err
	}
	view, now, err := read.inTime(ctx)
	if err != nil {
		return err
	}
	if s.watch {
		return s.keepShowing(ctx, read, view, now)
	}
	return s.print(view)
}

func (read reading) inTime(ctx context.Context) (fmt.Stringer, time.Time, error) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	return read(ctx)
}

func (s *statsCommand) anyGiven(flags ...string) bool {
	return slices.ContainsFunc(flags, s.cmd.Flags().Changed)
}

// readTopics checks the flags, and returns the reading of the topics that they pick.
func (s *statsCommand) readTopics(topics []string) (reading, error) {
	switch {
	case s.anyGiven("after"):
		return nil, errors.New("--after goes with --stuck-keys; for more topics, use --page")
	case s.limit < 0:
		return nil, errors.New("--limit must not be negative")
	case s.page < 1:
		return nil, errors.New("--page counts from 1")
	case s.page > 1 && s.limit == 0:
		return nil, errors.New("with --limit 0 there is only one page")
	}
	view := report.StatsView{Outbox: s.outbox(), Filter: triage.Filter{Name: s.name, Problems: s.problems}, Limit: s.limit, Page: s.page}
	for _, text := range s.states {
		state, err := triage.ParseState(text)
		if err != nil {
			return nil, fmt.Errorf("--state: %w", err)
		}
		view.Filter.States = append(view.Filter.States, state)
	}
	// A script gets all that it asked for, and so does a person who names the topics.
	if !s.anyGiven("limit", "page") && (s.json || len(topics) > 0) {
		view.Limit, view.ByName = 0, s.json && !s.anyGiven("name", "state", "problems")
	}
	// Only a person is warned of a mistyped name, and only once. It can take a reading of
	// every topic, which a script that polls one should not pay for.
	warn := len(topics) > 0 && !s.json
	return func(ctx context.Context) (fmt.Stringer, time.Time, error) {
		stats, err := s.client.Stats(ctx, topics...)
		if err == nil && warn {
			warn = false
			_, err = s.warnOfUnknown(ctx, stats)
		}
		if err != nil {
			return nil, time.Time{}, err
		}
		now, err := s.now(ctx)
		return report.NewStats(now, stats, view), now, err
	}, nil
}

// readStuckKeys checks the flags, and returns the reading of a page of one topic's stuck keys.
func (s *statsCommand) readStuckKeys(topics []string) (reading, error) {
	if len(topics) != 1 {
		return nil, errors.New("--stuck-keys needs one TOPIC")
	}
	if s.anyGiven("name", "state", "problems", "page") {
		return nil, errors.New("--name, --state, --problems and --page pick topics; with --stuck-keys, use --limit and --after")
	}
	if err := (&page{limit: s.limit}).check(); err != nil {
		return nil, err
	}
	return func(ctx context.Context) (fmt.Stringer, time.Time, error) {
		keys, err := s.client.ListStuckKeys(ctx, pgoutbox.StuckFilter{Topic: topics[0], AfterID: s.after, Limit: s.limit + 1})
		if err != nil {
			return nil, time.Time{}, err
		}
		if len(keys) == 0 && !s.watch {
			s.checkSpelling(ctx, topics[0])
		}
		now, err := s.now(ctx)
		return report.NewStuckKeys(now, topics[0], keys, s.limit), now, err
	}, nil
}

// keepShowing outlasts a database that goes away, since that is when people watch.
func (s *statsCommand) keepShowing(ctx context.Context, read reading, view fmt.Stringer, now time.Time) error {
	var failure error
	for ctx.Err() == nil {
		var err error
		switch {
		case failure != nil:
			s.note(fmt.Sprintf("%s  Refresh failed, still trying: %s", time.Now().Format(time.TimeOnly), redact.Error(failure)))
		case s.json:
			err = s.print(view)
		default:
			err = terminal.Frame(s.cmd.OutOrStdout(), fmt.Sprintf("%s  Every %s\n\n%s", now.Format(time.TimeOnly), humantext.FormatDuration(s.interval), view))
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(s.interval):
			view, now, failure = read.inTime(ctx)
		}
	}
	return nil
}
