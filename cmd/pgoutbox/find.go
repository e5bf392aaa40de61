package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/report"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/scan"
)

func newFindCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{
		Use:   "find [EVENT_ID]",
		Short: "Find messages in any topic and state, by event id, key, header or error",
		Long: `Find messages in any topic and state, by event id, key, header or error.

It looks among the pending messages, the dead letters and the archive. A message that
was delivered is found only if its topic has an archive.`,
		Example: `  pgoutbox find 0198c5a2-7b3e-7c41-9d2a-5e8f1b6c3a70
  pgoutbox find --key order-17 --topic orders --full
  pgoutbox find --error timeout --state retrying,dead`,
		Args: namedArgs,
	})
	s := newSearch(op)
	p := newFoundPage(op.cmd)
	return op.runs(func(ctx context.Context, args []string) error {
		filter, err := s.filter(args)
		if err != nil {
			return err
		}
		if !s.byContent(args) && filter.Topic == "" && filter.States == nil {
			return errors.New("say what to find: give an event id, or pass --key, --header, --error, --topic or --state")
		}
		none := "Nothing found."
		if filter.States == nil && filter.Error == "" && p.after == "" {
			none += " If the message was added, then one of these is true:\n" +
				"  - It was delivered, and its topic has no archive or keeps it no longer.\n" +
				"  - It expired, or was deleted, replaced or erased, or was a dead letter past its retention.\n" +
				"  - Its transaction rolled back or is still open, or its dedup key made it a repeat.\n" +
				"  - It is in another database or schema."
			if filter.Topic != "" {
				none += "\nA copy in another topic is found without --topic."
			}
		}
		return p.list(ctx, op, filter, none)
	})
}

func newArchiveCommand(g *globals) *cobra.Command {
	op := newOperator(g, &cobra.Command{Use: "archive TOPIC", Short: "List a topic's archived messages, last delivered first", Args: namedArgs})
	content := pickByContent(op.cmd, "key", "event-id", "header")
	p := newFoundPage(op.cmd)
	return op.runs(func(ctx context.Context, args []string) error {
		filter, err := content.filter()
		if err != nil {
			return err
		}
		filter.Topic, filter.States = args[0], []pgoutbox.MessageState{pgoutbox.StateArchived}
		return p.list(ctx, op, filter, "No archived messages. A topic keeps them only if it was given an archive, and only for that long.")
	})
}

// search holds the flags that find and erase share. Their one argument is an event id.
type search struct {
	content *contentFlags
	topic   string
	states  []string
}

func newSearch(op *operator) *search {
	cmd := op.cmd
	s := &search{content: pickByContent(cmd, "key", "event-id", "header", "error")}
	cmd.Flags().StringVar(&s.topic, "topic", "", "look only in this `topic`")
	cmd.Flags().StringSliceVar(&s.states, "state", nil, "look only in these `states`: "+strings.Join(stateNames(), ", "))
	commandLineOnly(cmd, "topic", "state")
	onlyOnce(cmd, "key", "event-id", "error", "topic")
	cobra.CheckErr(errors.Join(
		cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(stateNames(), cobra.ShellCompDirectiveNoFileComp)),
		cmd.RegisterFlagCompletionFunc("topic", func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return op.globals.completeTopics(cmd, nil, typed)
		})))
	return s
}

func (s *search) byContent(args []string) bool {
	return len(args) > 0 || slices.ContainsFunc([]string{"key", "event-id", "header", "error"}, s.content.cmd.Flags().Changed)
}

func (s *search) filter(args []string) (pgoutbox.FindFilter, error) {
	if len(args) > 0 {
		if s.content.cmd.Flags().Changed("event-id") {
			return pgoutbox.FindFilter{}, errors.New("give the event id as an argument or with --event-id, not both")
		}
		s.content.eventID = args[0]
	}
	f, err := s.content.filter()
	if err != nil {
		return f, err
	}
	f.Topic = s.topic
	for _, name := range s.states {
		states, err := parseState(name)
		if err != nil {
			return f, err
		}
		f.States = append(f.States, states...)
	}
	return f, refuseEmpty(s.content.cmd, map[string]string{"topic": s.topic, "state": strings.Join(s.states, "")})
}

// stateNames lists what --state takes.
func stateNames() []string {
	var names []string
	for _, state := range scan.States {
		names = append(names, strings.ReplaceAll(state, " ", "-"))
	}
	return append(names, "pending", "all")
}

// parseState returns the states that one of stateNames stands for.
func parseState(text string) (states []pgoutbox.MessageState, err error) {
	name := strings.NewReplacer("-", " ", "_", " ").Replace(strings.ToLower(strings.TrimSpace(text)))
	for _, state := range scan.States {
		if name == state || name == "all" || name == "pending" && state != scan.Dead && state != scan.Archived {
			states = append(states, pgoutbox.MessageState(state))
		}
	}
	if states == nil {
		return nil, fmt.Errorf("--state: %q is not one of %s", text, strings.Join(stateNames(), ", "))
	}
	return states, nil
}

// foundPage is page for what Find returns, where a page starts at a cursor and not at an id.
type foundPage struct {
	page
	after string
}

func newFoundPage(cmd *cobra.Command) *foundPage {
	p := &foundPage{}
	cmd.Flags().StringVar(&p.after, "after", "", "go on from this `cursor`, which the last page ended with")
	cmd.Flags().IntVarP(&p.limit, "limit", "n", 20, "list at most this `many`")
	cmd.Flags().BoolVar(&p.full, "full", false, "show every field and the payload, in place of the table")
	commandLineOnly(cmd, "after")
	return p
}

// list prints a page of the messages that match, or else the text none.
func (p *foundPage) list(ctx context.Context, op *operator, filter pgoutbox.FindFilter, none string) error {
	if err := p.check(); err != nil {
		return err
	}
	if _, ok := scan.ParseCursor(strings.TrimSpace(p.after)); p.after != "" && !ok {
		return fmt.Errorf("--after: %q is not a cursor: give the one that the last page ended with", p.after)
	}
	now, err := op.now(ctx)
	if err != nil {
		return err
	}
	var reached string
	meter := terminal.NewCounter(op.cmd.ErrOrStderr(), "Searched")
	filter.After, filter.Limit = p.after, p.limit+1
	filter.Progress = func(scanned int64, cursor string) {
		reached = cursor
		meter.Report(scanned)
	}
	found, err := op.client.Find(ctx, filter)
	meter.Done()
	list := report.NewFoundList(now, found, p.limit, p.full, none)
	if err == nil {
		return op.print(list)
	}
	if reached == "" {
		return err
	}
	list.NextAfter = reached
	return errors.Join(op.print(list), fmt.Errorf("the search was cut short: %w", err))
}
