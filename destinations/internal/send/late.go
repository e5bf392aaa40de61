package send

import "github.com/google/uuid"

// mostLateAnswers bounds the memory that is kept for messages which never come again,
// because another process has taken them. To forget an answer costs a repeat.
const mostLateAnswers = 16 * MaxRound

// lateAnswers holds the answers that came when no flush was waiting for them any more,
// until their messages come again.
type lateAnswers map[sending]lateAnswer

type lateAnswer struct {
	err error
	// follows is the message before this one in its key, if that was answered late too.
	follows *sending
}

// sending names a message on its way to a target. One flusher may serve several
// outboxes, whose ids repeat.
type sending struct {
	id, addedAt   int64
	eventID       uuid.UUID
	topic, target string
}

func sendingOf(p *Parcel) sending {
	return sending{p.ID, p.InsertedAt.Time.UnixMicro(), p.EventID, p.Topic, p.Target}
}

// keep saves the answers to parcels of one round.
func (l lateAnswers) keep(parcels []*Parcel, answerOf func(*Parcel) error) {
	if len(l)+len(parcels) > mostLateAnswers {
		clear(l)
	}
	latest := map[*chain]*sending{}
	for _, p := range parcels {
		key := sendingOf(p)
		l[key], latest[p.chain] = lateAnswer{answerOf(p), latest[p.chain]}, &key
	}
}

// settle gives a parcel the answer that it had, and reports whether there was one.
//
// If its predecessor's answer is still here, another process has sent that message
// again. This one must then be sent again too, or the key would end on an older message.
func (l lateAnswers) settle(p *Parcel) bool {
	key := sendingOf(p)
	answer, ok := l[key]
	if ok && answer.follows != nil {
		_, passedBy := l[*answer.follows]
		ok = !passedBy
	}
	if ok {
		delete(l, key)
		p.Settle(answer.err)
	}
	return ok
}
