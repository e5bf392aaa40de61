package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

const completionTimeout = 5 * time.Second

// completeTopics offers the topics in the database, or nothing if it does not answer.
func (g *globals) completeTopics(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	const directive = cobra.ShellCompDirectiveNoFileComp
	// Completion skips the hook that reads the environment.
	if len(args) > 0 && !strings.Contains(cmd.Use, "TOPIC...") || applyEnvironment(cmd.Flags()) != nil {
		return nil, directive
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	conn, err := g.connect(ctx)
	if err != nil {
		return nil, directive
	}
	defer conn.close()
	stats, err := conn.client.Stats(ctx)
	if err != nil {
		return nil, directive
	}
	var topics []cobra.Completion
	for _, s := range stats {
		// Shells differ in how they quote a completion, so offer only names that need none.
		plain := terminal.ShellWord(s.Topic) == s.Topic && !strings.HasPrefix(s.Topic, "-")
		if plain && strings.HasPrefix(s.Topic, typed) && !slices.Contains(args, s.Topic) {
			topics = append(topics, s.Topic)
		}
	}
	return topics, directive
}
