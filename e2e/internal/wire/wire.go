// Package wire is what the rig and its worker processes say to each other.
// They speak net/rpc over a socket that is the worker's standard input.
package wire

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
)

// Config is a worker's only argument, as JSON.
type Config struct {
	Name     string
	URL      string
	Consumer bool

	Topics                    map[string]history.Topic
	Lease, Poll, FlushTimeout time.Duration
	BatchSize                 int
	// Workers is the concurrency of each shared topic.
	Workers int
	// Snooze is how long a snoozed message waits.
	Snooze time.Duration
	Tuning Tuning
}

// Tuning has the options in which the consumers of one run may differ.
type Tuning struct {
	FairKeys bool
	// OneWorker keeps each pattern to one pass at a time, so that more of its topics share a batch.
	OneWorker bool
	// ByName is a topic of a pattern's that this consumer gives a subscription of its own.
	ByName string
	// PerSecond and Burst limit each topic's rate, unless Burst is 0.
	PerSecond float64
	Burst     int
}

// Ready is printed by a worker once SIGTERM would stop it cleanly.
const Ready = "worker ready"

// Message is a message to add.
type Message struct {
	Number     int
	Topic, Key string
	Delay      time.Duration
	Priority   int
}

// Begin asks a producer to open a transaction, and add a business row and the messages.
type Begin struct {
	Tx       int
	Messages []Message
	// Gather has it use the client's own transaction, which sends the messages with its COMMIT.
	Gather bool
}

// End asks a producer to end a transaction.
type End struct {
	Tx     int
	Commit bool
}

// Flush offers a batch to the destination.
type Flush struct {
	// Topic is the pattern, if the batch mixes topics.
	Topic  string
	Token  int64
	Offers []history.Offer
}

// Answer is the destination's answer. The zero value but for Flush accepts the batch.
type Answer struct {
	// Flush is the flush's index in the history.
	Flush int
	// Unavailable and TimedOut fail the whole batch.
	Unavailable, TimedOut bool
	// Refused has the positions in the batch of messages that failed by themselves.
	Refused []int
	// Snoozed has the positions of those that must come back later.
	Snoozed []int
}

// Call announces a call for a message of a slow or hung key.
type Call struct {
	Number int
	// ID is the message's id in the outbox, and PID the consumer's process id.
	ID  int64
	PID int
}

// Payload is the payload of the message with the given number: 8 to 256 bytes.
func Payload(number int) []byte {
	return bytes.Repeat(binary.BigEndian.AppendUint64(nil, uint64(number)), 1+number%32)
}

// Number reverses Payload. It is -1 for any other bytes.
func Number(payload []byte) int {
	if len(payload) < 8 {
		return -1
	}
	number := int(binary.BigEndian.Uint64(payload))
	if number < 0 || !bytes.Equal(payload, Payload(number)) {
		return -1
	}
	return number
}
