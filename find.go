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
	// Error is text that the message's last error must contain. Case, and space around
	// the text, are ignored. The archive keeps no errors, so this matches nothing there.
	Error string
	// States, if not nil, leaves out all other states. So an empty list matches nothing.
	States []MessageState
	// After is for paging. Set it to the Cursor of one page's last message to get the
	// next page, or to a cursor that Progress was given. The rest of the filter must stay
	// the same.
	After string
	// Limit is the most messages that Find returns. 0 means 100.
	Limit int
	// Progress, if set, is called now and then during a search, with the number of rows
	// read so far. If the search times out, pass the last cursor as After to go on from
	// there.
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
	// Cursor marks this message's place in the search. Pass it as [FindFilter.After] to
	// get the messages that follow.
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
// A search of dead letters or the archive by event id or key uses an index, and is quick.
// Every other search reads through the messages, in many short statements, which takes a
// while if there is a large backlog. If ctx ends first, Find returns both the error and
// what it has found so far.
//
// Messages go on being delivered during a search. One that changes its state is listed
// only once in a page, but may be on a later page too. One that gets a new id can be
// missed: a copy that is made meanwhile, or a dead letter that is redriven between two
// pages.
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
