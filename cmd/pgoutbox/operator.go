package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/remedy"
	"github.com/pgoutbox/pgoutbox/internal/cli/report"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/support/humantext"
	"github.com/pgoutbox/pgoutbox/internal/support/progress"
)

// operator is what the commands that inspect and repair an outbox share.
type operator struct {
	*connection // set while the command runs

	globals   *globals
	cmd       *cobra.Command
	json, yes bool
	// options, if set, is called for the client's options once the flags have been read.
	options func() []pgoutbox.OutboxOpt
}

func newOperator(g *globals, cmd *cobra.Command) *operator {
	op := &operator{globals: g, cmd: cmd}
	cmd.Flags().BoolVar(&op.json, "json", false, "print JSON")
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	if _, first, _ := strings.Cut(cmd.Use, " "); strings.Contains(first, "TOPIC") {
		cmd.ValidArgsFunction = g.completeTopics
	}
	return op
}

// destructive gives the command the flag that answers its question.
func (op *operator) destructive() *operator {
	op.cmd.Flags().BoolVarP(&op.yes, "yes", "y", false, "do not ask for confirmation")
	commandLineOnly(op.cmd, "yes")
	return op
}

// runs returns the command, set to connect and then call run.
func (op *operator) runs(run func(ctx context.Context, args []string) error) *cobra.Command {
	op.cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var opts []pgoutbox.OutboxOpt
		if op.options != nil {
			opts = op.options()
		}
		if op.connection, err = op.globals.connect(cmd.Context(), opts...); err != nil {
			return err
		}
		defer op.close()
		return run(cmd.Context(), args)
	}
	return op.cmd
}

// now is the database's time, against which every stored time is read.
func (op *operator) now(ctx context.Context) (time.Time, error) {
	now, err := dbsqlc.New(op.pool).Now(ctx)
	return now.Time, err
}

// outbox writes the commands that are suggested to the person.
func (op *operator) outbox() remedy.Outbox { return remedy.Outbox{Schema: op.globals.schema} }

func (op *operator) print(view fmt.Stringer) error {
	if op.json {
		return terminal.JSON(op.cmd.OutOrStdout(), view)
	}
	_, err := io.WriteString(terminal.Writer(op.cmd.OutOrStdout()), view.String())
	return err
}

// note tells the person something that is no part of the command's output.
func (op *operator) note(text string) { op.cmd.PrintErrln(humantext.Block(text)) }

// done reports a change. Count is nil unless it was a change to messages.
func (op *operator) done(topic string, count *int64, summary string) error {
	action := strings.TrimPrefix(op.cmd.CommandPath(), op.cmd.Root().Name()+" ")
	return op.print(report.Action{Action: action, Topic: topic, Count: count, Summary: summary})
}

func (op *operator) confirm(ctx context.Context, question string) error {
	if op.yes {
		return nil
	}
	return terminal.Confirm(ctx, op.cmd.InOrStdin(), op.cmd.ErrOrStderr(), question)
}

// bulk is a change to many messages. Its words make "Purge 3 pending messages" and "Purged 3 pending messages".
type bulk struct {
	verb, past, noun string
	topic            string // empty for all topics
	warning          string
	count, apply     func(context.Context) (int64, error)
}

// runBulk counts, asks, and applies the change while showing its progress.
func (op *operator) runBulk(ctx context.Context, b bulk) error {
	scope := "any topic"
	if b.topic != "" {
		scope = fmt.Sprintf("topic %q", b.topic)
	}
	what := func(n int64) string { return terminal.Plural(n, b.noun) + " of " + scope }

	total, err := b.count(ctx)
	if err != nil {
		return err
	}
	if total == 0 {
		op.checkSpelling(ctx, b.topic)
		return op.done(b.topic, &total, fmt.Sprintf("Nothing to do: found %s.", what(0)))
	}
	if err := op.confirm(ctx, fmt.Sprintf("%s %s? %s", b.verb, what(total), b.warning)); err != nil {
		return err
	}
	meter := terminal.NewProgress(op.cmd.ErrOrStderr(), b.past, total)
	n, err := b.apply(progress.With(ctx, meter.Report))
	meter.Done()
	if err != nil {
		return fmt.Errorf("stopped after %s: %w", what(n), err)
	}
	return op.done(b.topic, &n, fmt.Sprintf("%s %s.", b.past, what(n)))
}

// namedArgs checks the arguments against the command's usage line, such as
// "delete TOPIC ID" or "stats [TOPIC...]", and names the one that is wrong.
func namedArgs(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	usage := "usage: " + cmd.UseLine()
	if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
		return fmt.Errorf("missing %s; %s", names[len(args)], usage)
	}
	if len(args) > len(names) && !strings.Contains(cmd.Use, "...") {
		return fmt.Errorf("unexpected argument %q; %s", args[len(names)], usage)
	}
	// An unset shell variable must not widen a command to every topic.
	for i, arg := range args {
		if arg == "" {
			return fmt.Errorf("%s is empty", strings.Trim(names[min(i, len(names)-1)], "[.]"))
		}
	}
	return nil
}
