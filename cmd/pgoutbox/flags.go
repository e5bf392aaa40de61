package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
	"github.com/pgoutbox/pgoutbox/internal/pattern"
)

// defaultMaxAge is the library's default for WithBehindAfter.
const defaultMaxAge = time.Minute

func addMaxAgeFlag(cmd *cobra.Command, maxAge *time.Duration) {
	cmd.Flags().Var(terminal.NewDurationFlag(maxAge, defaultMaxAge), "max-age", "how long a message may wait before that is reported as a problem")
}

func addMetricsGroupFlag(cmd *cobra.Command, patterns *[]string) {
	cmd.Flags().StringArrayVar(patterns, "metrics-group", nil,
		"report the topics that match this `pattern`, such as 'tenant.*', as one in the metrics; can be repeated")
}

// checkMetricsGroups trims the patterns in place, and checks them.
func checkMetricsGroups(patterns []string) error {
	for i := range patterns {
		patterns[i] = strings.TrimSpace(patterns[i])
		if _, err := pattern.Parse(patterns[i]); err != nil {
			return fmt.Errorf("--metrics-group: %s", strings.TrimPrefix(err.Error(), "pgoutbox: "))
		}
	}
	return nil
}

func parseID(text string) (int64, error) {
	if id, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil && id > 0 {
		return id, nil
	}
	if id, err := parseEventID(text); err == nil {
		return 0, fmt.Errorf(`%q is an event id, and not a message id: "pgoutbox find %s" gives the ids of its messages`, text, id)
	}
	return 0, fmt.Errorf("%q is not a message id: want a positive number", text)
}

// idFlag is a flag that holds a message id, or 0 for none.
type idFlag int64

func (f *idFlag) Set(text string) (err error) {
	var id int64
	if strings.TrimSpace(text) != "0" {
		id, err = parseID(text)
	}
	*f = idFlag(id)
	return err
}

func (f *idFlag) String() string { return strconv.FormatInt(int64(*f), 10) }

func (*idFlag) Type() string { return "id" }
