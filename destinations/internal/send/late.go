package send

import (
	"github.com/google/uuid"

	"github.com/pgoutbox/pgoutbox"
)

// mostLateAnswers bounds the memory that is kept for messages which never come again,
// because another process has taken them. To forget an answer costs a repeat.
const mostLateAnswers = 16 * MaxRound

// lateAnswers holds the answers that came when no flush was waiting for them any more,
// until their messages come again.
//
// An answer is of no use once the message before it in its key has been sent again, as
// happens when a flush could not be committed. Its own message must then be sent again
// too, or the key would end on the older one.
type lateAnswers struct {
	bySending map[sending]lateAnswer
	// successors is the reverse of [lateAnswer.follows].
	successors map[sending]sending
}

type lateAnswer struct {
	// arrived is false while the answer is awaited.
	arrived bool
	err     error
	// follows is the message before this one in its key, if they were in one batch.
	follows *sending
}

// sending names a message on its way to a target. One flusher may serve several
// outboxes, whose ids repeat.
type sending struct {
	id, addedAt   int64
	eventID       uuid.UUID
	topic, target string
}

func sendingOf(msg *pgoutbox.Message, target string) sending {
	return sending{msg.ID, msg.InsertedAt.Time.UnixMicro(), msg.EventID, msg.Topic, target}
}

func (p *Parcel) sending() sending { return sendingOf(p.Message, p.Target) }

func newLateAnswers() lateAnswers {
	return lateAnswers{bySending: map[sending]lateAnswer{}, successors: map[sending]sending{}}
}

// expect notes a parcel whose answer is now awaited in the background.
func (l lateAnswers) expect(p *Parcel) {
	if len(l.bySending) >= mostLateAnswers {
		clear(l.bySending)
		clear(l.successors)
	}
	l.bySending[p.sending()] = lateAnswer{follows: p.follows}
	if p.follows != nil {
		l.successors[*p.follows] = p.sending()
	}
}

// keep saves a parcel's answer, if that is still expected.
func (l lateAnswers) keep(p *Parcel, err error) {
	if answer, ok := l.bySending[p.sending()]; ok {
		answer.arrived, answer.err = true, err
		l.bySending[p.sending()] = answer
	}
}

// forget drops an answer, whether or not it has arrived.
func (l lateAnswers) forget(s sending) {
	if follows := l.bySending[s].follows; follows != nil && l.successors[*follows] == s {
		delete(l.successors, *follows)
	}
	delete(l.bySending, s)
}

// supersede forgets the answers that lose their use as p is sent: its own, and its successor's.
func (l lateAnswers) supersede(p *Parcel) {
	l.forget(p.sending())
	if successor, ok := l.successors[p.sending()]; ok {
		l.forget(successor)
	}
}

// settle gives a parcel the answer that it had, and reports whether there was one.
// If its predecessor's answer is still here, another process has sent that message again.
func (l lateAnswers) settle(p *Parcel) bool {
	answer := l.bySending[p.sending()]
	if !answer.arrived {
		return false
	}
	if answer.follows != nil {
		if _, passedBy := l.bySending[*answer.follows]; passedBy {
			return false
		}
	}
	l.forget(p.sending())
	p.Settle(answer.err)
	return true
}
