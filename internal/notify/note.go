package notify

import (
	"encoding/json"
	"hash/maphash"
	"sync/atomic"
)

// Note is the payload of a NOTIFY. The SQL function add_message writes the same JSON.
type Note struct {
	Topic   string `json:"topic"`
	Payload []byte `json:"payload,omitempty"`
}

func (n Note) encode() string {
	text, _ := json.Marshal(n) // A string and bytes always marshal.
	return string(text)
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
