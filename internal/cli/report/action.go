package report

import "github.com/pgoutbox/pgoutbox/internal/support/humantext"

// Action is what a command changed.
type Action struct {
	// Action is the command's name.
	Action string `json:"action"`
	Topic  string `json:"topic,omitempty"`
	// Count is the number of messages affected. It is nil for a change of a topic's settings.
	Count   *int64 `json:"count,omitempty"`
	Summary string `json:"summary"`
}

// String returns the summary.
func (a Action) String() string { return humantext.Line(a.Summary) + "\n" }
