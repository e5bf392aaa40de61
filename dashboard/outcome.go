package dashboard

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/pgoutbox/pgoutbox"
)

// outcome is what became of an action. It travels to the next page in the address, as names
// and a number, so that a link cannot put sentences of its own on the page.
type outcome struct {
	action string
	// n is how many messages it touched, and key is whose they were, if that is worth saying.
	n    int64
	key  string
	note note
	// repeated says that this request did nothing, and reports what an equal one before it did.
	repeated bool
	err      error
}

// outcomeFields are the fields of an address that hold an outcome. live.js has this list too.
var outcomeFields = []string{"done", "n", "of", "note", "repeated"}

// note is something more that the operator should know of an outcome.
type note string

const (
	noteUnknown    note = "unknown_topic"
	noteWasPaused  note = "was_paused"
	noteWasRunning note = "was_running"
)

var (
	// These mean that the action changed nothing, and take the place of its own words.
	idleNotes = map[note]string{
		noteWasPaused:  "It was paused already.",
		noteWasRunning: "It was not paused, so nothing has changed.",
	}
	warnings = map[note]string{
		noteUnknown: "But nothing else is known of this topic: it has no messages, consumer or settings. " +
			"If the name is mistyped, resume it, and nothing is left of it.",
		note(pgoutbox.TopicPaused):     "But the topic is paused, so nothing is delivered until it is resumed.",
		note(pgoutbox.TopicNoConsumer): "But the topic has no consumer, so nothing is delivered until one starts.",
		note(pgoutbox.TopicNoHolder):   "But nobody holds the topic's lease, so nothing is delivered until someone does.",
	}
)

func (o outcome) pairs() []string {
	pairs := []string{"done", o.action, "n", digits(o.n), "of", o.key, "note", string(o.note)}
	if o.repeated {
		pairs = append(pairs, "repeated", "yes")
	}
	return pairs
}

func (o outcome) fill(words string) string {
	return strings.Replace(words, "#", exactly(o.n, "message"), 1)
}

// refusal words a failure. An action that commits in steps may have done part of its work.
func (o outcome) refusal() *refusal {
	refused := refusalOf(o.err)
	if o.n == 0 {
		return refused
	}
	return &refusal{refused.status, o.fill(actions[o.action].done) + " Then it stopped, and the rest are as they were.\n\n" + refused.reason}
}

// notice is an outcome in words.
type notice struct {
	Text, Key string
	Tone      tone
}

// noticeOf returns nil if the address holds no outcome.
func noticeOf(query url.Values) *notice {
	o := outcome{note: note(query.Get("note"))}
	act, known := actions[query.Get("done")]
	var err error
	if o.n, err = strconv.ParseInt(query.Get("n"), 10, 64); err != nil || !known {
		return nil
	}
	n := &notice{Text: o.fill(act.done), Key: query.Get("of"), Tone: toneGood}
	switch warning := warnings[o.note]; {
	case idleNotes[o.note] != "":
		n.Text, n.Tone = idleNotes[o.note], toneIdle
	case o.n == 0 && act.none != "":
		n.Text, n.Tone = act.none, toneIdle
	case warning != "" && act.none == noRetries: // "Retrying now" would not be true.
		n.Text, n.Tone = o.fill("Made # due. ")+warning, toneWarn
	case warning != "":
		n.Text, n.Tone = n.Text+" "+warning, toneWarn
	}
	if query.Has("repeated") {
		n.Text += " The request came twice, and was carried out once."
	}
	return n
}
