// Package remedy turns a finding's advice into commands that are ready to paste. The library
// words its advice for any reader, so it names no command. "stats" and "doctor" both
// get theirs here, and so give the same ones. It has no state and no locks.
package remedy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

// Outbox writes the commands for the outbox in one schema.
type Outbox struct{ Schema string }

// Command returns a command line. The subcommand may have flags, and is not quoted.
func (o Outbox) Command(subcommand string, args ...string) string {
	line := "pgoutbox " + subcommand
	if o.Schema != "outbox" {
		line += " --schema " + terminal.ShellWord(o.Schema)
	}
	if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		line += " --" // Or the argument would be read as a flag.
	}
	for _, arg := range args {
		line += " " + terminal.ShellWord(arg)
	}
	return line
}

// Step is a command, and what it is for.
type Step struct {
	Purpose string `json:"purpose"`
	Command string `json:"command"`
}

// String returns the step as in "To resume it: pgoutbox resume orders".
func (s Step) String() string { return "To " + s.Purpose + ": " + s.Command }

// Steps returns the commands that follow the advice for one of a topic's states. There may be none.
func (o Outbox) Steps(t pgoutbox.TopicStats, state pgoutbox.TopicState) []Step {
	step := func(purpose, subcommand string) Step { return Step{purpose, o.Command(subcommand, t.Topic)} }
	switch state {
	case pgoutbox.TopicNoHolder:
		return []Step{step("make it shared", "share")}
	case pgoutbox.TopicNoConsumer:
		return []Step{step("see what is waiting", "peek"), step("delete it all for good", "purge")}
	case pgoutbox.TopicFailing:
		if unkeyed := o.giveUp(t, func(k pgoutbox.StuckKey) bool { return k.Key == "" }); unkeyed != nil {
			return append([]Step{step("retry now", "retry")}, unkeyed...)
		}
		return []Step{step("pause it meanwhile", "pause"), step("follow it", "stats --watch")}
	case pgoutbox.TopicPaused:
		return []Step{step("resume it", "resume")}
	case pgoutbox.TopicBehind:
		return []Step{step("follow it", "stats --watch")}
	case pgoutbox.TopicStuck:
		return append([]Step{step("retry now", "retry --all")}, o.giveUp(t, func(pgoutbox.StuckKey) bool { return true })...)
	case pgoutbox.TopicRetrying:
		return []Step{step("see the errors", "peek"), step("retry now", "retry")}
	case pgoutbox.TopicSnoozed:
		return []Step{step("see what is waiting", "peek"), step("end the wait", "retry --all")}
	case pgoutbox.TopicDeadLetters:
		return []Step{step("read them", "dead list"), step("redrive them", "dead redrive")}
	default:
		return nil
	}
}

// giveUp returns the step that dead-letters the message of the longest-stuck key that is wanted, or nil.
func (o Outbox) giveUp(t pgoutbox.TopicStats, wanted func(pgoutbox.StuckKey) bool) []Step {
	for _, k := range t.StuckKeys {
		if k.Snoozed || !wanted(k) {
			continue
		}
		purpose := fmt.Sprintf("give up on message %d", k.MessageID)
		if k.Key != "" {
			purpose += fmt.Sprintf(" of key %q", k.Key)
		}
		return []Step{{purpose, o.Command("dead-letter", t.Topic, fmt.Sprint(k.MessageID))}}
	}
	return nil
}
