// Package report shapes what the operator commands print. Each type is both
// the JSON that scripts read and, through String, the text that people read, so
// the two cannot drift apart.
//
// Scripts depend on the JSON, so a field may be added but not renamed or removed.
// The text may shorten a payload or an error to fit a screen, and the JSON does
// not. Nothing here reads the database: the command fetches, and this package lays out.
package report

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/internal/cli/terminal"
)

// The columns that long text may take in a table.
const (
	keyWidth     = 40
	errorWidth   = 60
	payloadWidth = 48
)

// Stats is the state of some topics at one time.
type Stats struct {
	At     time.Time    `json:"at"`
	Topics []topicStats `json:"topics"`
}

type topicStats struct {
	Topic              string     `json:"topic"`
	Ready              int64      `json:"ready"`
	Delayed            int64      `json:"delayed"`
	Retrying           int64      `json:"retrying"`
	HeldBack           int64      `json:"held_back"`
	Dead               int64      `json:"dead"`
	Capped             []string   `json:"capped"`
	Expired            int64      `json:"expired"`
	OldestReadySeconds float64    `json:"oldest_ready_seconds"`
	TTLSeconds         float64    `json:"ttl_seconds"`
	Paused             bool       `json:"paused"`
	Exclusive          bool       `json:"exclusive"`
	Holder             *consumer  `json:"holder"`
	Consumers          []consumer `json:"consumers"`
	StuckKeys          []stuckKey `json:"stuck_keys"`

	source pgoutbox.TopicStats
}

type consumer struct {
	Host         string    `json:"host"`
	PID          int       `json:"pid"`
	StartedAt    time.Time `json:"started_at"`
	SeenAt       time.Time `json:"seen_at"`
	LastError    string    `json:"last_error,omitempty"`
	FailingSince time.Time `json:"failing_since,omitzero"`
}

type stuckKey struct {
	Key       string    `json:"key"`
	MessageID int64     `json:"message_id"`
	Attempts  int       `json:"attempts"`
	LastError string    `json:"last_error"`
	Since     time.Time `json:"since"`
	RetryAt   time.Time `json:"retry_at"`
	Snoozed   bool      `json:"snoozed"`
}

// NewStats returns the report of stats. Ages count back from now, the database's time.
func NewStats(now time.Time, stats []pgoutbox.TopicStats) Stats {
	return Stats{At: now, Topics: convert(stats, newTopicStats)}
}

func newTopicStats(s pgoutbox.TopicStats) topicStats {
	t := topicStats{
		Topic: s.Topic, Capped: []string{}, Expired: s.Expired, Paused: s.Paused, Exclusive: s.Exclusive,
		OldestReadySeconds: s.OldestReadyAge.Seconds(), TTLSeconds: s.TTL.Seconds(),
		Consumers: convert(s.Consumers, func(c pgoutbox.Consumer) consumer { return consumer(c) }),
		StuckKeys: convert(s.StuckKeys, func(k pgoutbox.StuckKey) stuckKey { return stuckKey(k) }),
		Holder:    (*consumer)(s.Holder),
		source:    s,
	}
	count := func(name string, c pgoutbox.Count) int64 {
		if c.Capped {
			t.Capped = append(t.Capped, name)
		}
		return c.N
	}
	t.Ready, t.Delayed, t.Retrying = count("ready", s.Ready), count("delayed", s.Delayed), count("retrying", s.Retrying)
	t.HeldBack, t.Dead = count("held_back", s.HeldBack), count("dead", s.Dead)
	return t
}

// String returns a table of the topics, then tables of their stuck keys and consumers.
func (s Stats) String() string {
	if len(s.Topics) == 0 {
		return "No topics.\n"
	}
	topics := terminal.NewTable("TOPIC", "READY", "OLDEST", "DELAYED", "RETRYING", "HELD BACK", "DEAD", "EXPIRED", "TTL", "CONSUMERS", "STATE")
	stuck := terminal.NewTable("TOPIC", "STUCK KEY", "MESSAGE", "ATTEMPTS", "STUCK FOR", "RETRY", "LAST ERROR")
	consumers := terminal.NewTable("TOPIC", "CONSUMER", "PID", "UP FOR", "LAST SEEN", "FAILING FOR", "LAST ERROR")
	for _, topic := range s.Topics {
		t := topic.source
		topics.Row(t.Topic, t.Ready.String(), durationOrDash(t.OldestReadyAge), t.Delayed.String(), t.Retrying.String(),
			t.HeldBack.String(), t.Dead.String(), number(t.Expired), durationOrDash(t.TTL), strconv.Itoa(len(t.Consumers)), state(t))
		for _, k := range t.StuckKeys {
			stuck.Row(t.Topic, excerpt(k.Key, keyWidth), number(k.MessageID), strconv.Itoa(k.Attempts),
				age(s.At, k.Since), due(s.At, k.RetryAt), excerpt(k.LastError, errorWidth))
		}
		for _, c := range t.Consumers {
			consumers.Row(t.Topic, c.Host, strconv.Itoa(c.PID), age(s.At, c.StartedAt), age(s.At, c.SeenAt)+" ago",
				age(s.At, c.FailingSince), excerpt(c.LastError, errorWidth))
		}
	}
	return paragraphs(topics.String(), stuck.String(), consumers.String())
}

func state(t pgoutbox.TopicStats) string {
	var words []string
	if t.Paused {
		words = append(words, "paused")
	}
	if t.Holder != nil {
		words = append(words, fmt.Sprintf("held by %s pid %d", t.Holder.Host, t.Holder.PID))
	} else if t.Exclusive {
		words = append(words, "exclusive, no holder")
	}
	return orDash(strings.Join(words, ", "))
}
