package notify

import (
	"encoding/json"
	"hash/maphash"
	"strings"
	"sync/atomic"

	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// Note is the payload of a NOTIFY. The SQL function add_message writes the same JSON.
type Note struct {
	Topic   string `json:"topic"`
	Payload []byte `json:"payload,omitempty"`
	// Hushed says that the sender has hushed add_message for the topic: see [husher].
	Hushed bool `json:"hushed,omitempty"`
}

// Nearly every note is a topic that needs no escaping, and no payload. There can be one
// for each message, so those are written and read without package json.
const (
	noteStart    = `{"topic":"`
	sqlNoteStart = `{"topic" : "` // as json_build_object writes it
	noteEnd      = `"}`
)

// isFromSQL reports whether add_message wrote a note.
func isFromSQL(text string) bool { return strings.HasPrefix(text, sqlNoteStart) }

func needsEscaping(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r == '"' || r == '\\' })
}

func (n Note) encode() string {
	if len(n.Payload) == 0 && !n.Hushed && !needsEscaping(n.Topic) {
		return noteStart + n.Topic + noteEnd
	}
	text, _ := json.Marshal(n) // Its fields always marshal.
	return string(text)
}

// decode reports false for what is not a note, or names no valid topic. Anyone may
// notify on the channel, and a pattern's subscription puts the topic into its queries.
func decode(text string) (Note, bool) {
	topic, started := strings.CutPrefix(text, noteStart)
	if !started {
		topic, started = strings.CutPrefix(text, sqlNoteStart)
	}
	if topic, ended := strings.CutSuffix(topic, noteEnd); started && ended && !needsEscaping(topic) {
		return Note{Topic: topic}, limits.TopicProblem(topic) == ""
	}
	var note Note
	err := json.Unmarshal([]byte(text), &note)
	return note, err == nil && limits.TopicProblem(note.Topic) == ""
}

func notesFor(topics []string) []string {
	notes := make([]string, len(topics))
	for i, topic := range topics {
		notes[i] = Note{Topic: topic}.encode()
	}
	return notes
}

// noteCache spares each add the encoding of its topic's note. It has a fixed
// size, since there may be any number of topics. Two that hash alike take turns.
type noteCache [256]atomic.Pointer[encodedNote]

type encodedNote struct{ topic, text string }

var noteSeed = maphash.MakeSeed()

// encode returns the note that wakes a topic.
func (c *noteCache) encode(topic string) string {
	entry := &c[maphash.String(noteSeed, topic)%uint64(len(c))]
	note := entry.Load()
	if note == nil || note.topic != topic {
		note = &encodedNote{topic, Note{Topic: topic}.encode()}
		entry.Store(note)
	}
	return note.text
}
