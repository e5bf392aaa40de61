package pgoutbox

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox/internal/operate"
	"github.com/pgoutbox/pgoutbox/internal/scan"
)

// The states of a message that is no longer pending, and is still kept.
const (
	StateDead     MessageState = "dead"     // was given up on: see [DeadMessage]
	StateArchived MessageState = "archived" // was delivered: see [WithTopicArchive]
)

// FindFilter picks messages in any state. They must match every field that is set.
type FindFilter struct {
	// Topic, if set, leaves out the messages of other topics.
	Topic string
	// EventID, if set, leaves out all other events. The copies that [Client.FanOut]
	// and [Client.Replay] make have the event id of their original.
	EventID uuid.UUID
	// Key, if set, leaves out the messages of other keys.
	Key string
	// Headers must all be on the message, with exactly these names and values.
	Headers map[string]string
	// Error is a part of the text of the message's last error, in upper or lower case.
	// Space around it is ignored. The archive keeps no errors.
	Error string
	// States, if not nil, leaves out all other states. So an empty list matches nothing.
	States []MessageState
	// After says where to go on: the Cursor of the last message of a page, or a cursor
	// that Progress was given. The rest of the filter must be as it was then.
	After string
	// Limit is the most messages that Find returns. 0 means 100.
	Limit int
	// Progress, if set, is called after each statement of a search, with the number of rows
	// read so far. If the search is cut short, the last cursor as After makes it go on from there.
	Progress func(scanned int64, cursor string)
}

func (f FindFilter) internal() operate.FindFilter {
	criteria := scan.Criteria{Topic: f.Topic, EventID: f.EventID, Key: f.Key, Headers: f.Headers, Error: f.Error}
	if f.States != nil {
		criteria.States = make([]scan.State, len(f.States))
		for i, state := range f.States {
			criteria.States[i] = scan.State(state)
		}
	}
	return operate.FindFilter{Criteria: criteria, After: f.After, Limit: f.Limit, Progress: f.Progress}
}

// FoundMessage is a message that [Client.Find] has found, and where it is.
type FoundMessage struct {
	Message
	State MessageState `json:"state"`
	// DueAt is as in [PendingMessage]. It is zero for a message that is not pending.
	DueAt time.Time `json:"due_at,omitzero"`
	// DeadAt is set for a dead letter, and DeliveredAt for an archived message.
	DeadAt      time.Time `json:"dead_at,omitzero"`
	DeliveredAt time.Time `json:"delivered_at,omitzero"`
	// LastError is the text of its last failure, if it has had one.
	LastError string `json:"last_error,omitempty"`
	// Cursor, as a filter's After, makes a search go on after this message.
	Cursor string `json:"cursor"`
}

// Find returns a page of the messages that match, with their payloads. It answers
// "where is this event?" for every topic and every state, and locks nothing. A
// message that was delivered is found only if its topic has an archive.
//
// Pending messages come first, by topic, and then in order within each key or priority.
// Dead letters follow, highest id first, and then the archive, last delivered first. With
// no topic, key or event id, the archive is listed one topic at a time. A page shorter
// than Limit is the last.
//
// Dead letters and the archive have indexes for event ids and keys. Every other search
// reads its way through the messages in short statements, which takes a while behind a
// large backlog. If ctx ends first, Find returns what it has found beside the error.
//
// A message that moves during a search is listed once in a page, but may be on a later page
// too. One that gets a new id can be missed: a copy made meanwhile, or a letter that is
// redriven between two pages.
func (c *Client) Find(ctx context.Context, f FindFilter) ([]*FoundMessage, error) {
	matches, err := c.operator.Find(ctx, f.internal())
	return convert(matches, func(m scan.Match) *FoundMessage {
		found := &FoundMessage{Message: m.Message, State: MessageState(m.State), LastError: m.LastError, Cursor: m.Position.Cursor()}
		switch found.State {
		case StateDead:
			found.DeadAt = m.At
		case StateArchived:
			found.DeliveredAt = m.At
		default:
			found.DueAt = m.At
		}
		return found
	}), err
}
