package nats

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/google/uuid"
	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
)

// copyID names one message of the outbox on its way to one subject. It is the same
// for each resend, and differs for a fan-out copy, a replay or a redrive, which keep
// the event id but get a new ID. The time of adding tells outboxes apart.
func copyID(msg *pgoutbox.Message, subject string) uuid.UUID {
	name := make([]byte, 0, 16+len(msg.Topic)+1+len(subject))
	name = binary.BigEndian.AppendUint64(name, uint64(msg.ID))
	name = binary.BigEndian.AppendUint64(name, uint64(msg.InsertedAt.Time.UnixMicro()))
	name = append(append(append(name, msg.Topic...), 0), subject...)
	return uuid.NewSHA1(msg.EventID, name)
}

const (
	// concurrentReads keeps the reads for one subject from crowding the server's API.
	concurrentReads = 32
	longestRead     = 5 * time.Second
	// silenceLasts is how long an unanswered read stands for all others of its stream.
	silenceLasts = time.Minute
)

// storedCopies finds out what a duplicate is a duplicate of.
//
// A stream knows its ids across all subjects, so the answer "duplicate" may mean
// that it has this message, or only another copy of the same event. The answer
// names the stored message, and that carries its copy id.
type storedCopies struct {
	conn *natsgo.Conn
	// getPrefix and a stream's name make the subject at which to ask for its messages.
	getPrefix string

	mu sync.Mutex
	// unanswered has, by stream, when a read last timed out. The server does not answer a
	// user who may not read that stream, and each round would otherwise wait for that again.
	unanswered map[string]time.Time
}

func newStoredCopies(js jetstream.JetStream) *storedCopies {
	return &storedCopies{conn: js.Conn(), getPrefix: apiPrefix(js) + "STREAM.MSG.GET.", unanswered: map[string]time.Time{}}
}

func (s *storedCopies) isSilent(stream string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.unanswered[stream]) < silenceLasts
}

func (s *storedCopies) noteSilence(stream string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.unanswered, func(_ string, at time.Time) bool { return time.Since(at) >= silenceLasts })
	s.unanswered[stream] = time.Now()
}

// readTimeout leaves half of the round's remaining time for publishing the copies.
func readTimeout(round context.Context) time.Duration {
	deadline, _ := round.Deadline() // A round always has one.
	return min(time.Until(deadline)/2, longestRead)
}

// match reports, for each duplicate, whether the stream holds that very message. In
// doubt it says no: that can store a message twice, where yes could lose it.
func (s *storedCopies) match(ctx context.Context, duplicates []*publication) []bool {
	matches := make([]bool, len(duplicates))
	var reads errgroup.Group
	reads.SetLimit(concurrentReads)
	for i, p := range duplicates {
		reads.Go(func() error {
			matches[i] = s.read(ctx, p.ack) == p.msg.Header.Get(header.CopyID)
			return nil
		})
	}
	_ = reads.Wait() // They return no error.
	return matches
}

// read returns the copy id of the message that ack names, or "" if that is gone or
// cannot be read. It asks the API itself, because the client would first ask for the
// stream's settings, which takes another round trip and another permission.
func (s *storedCopies) read(ctx context.Context, ack *jetstream.PubAck) string {
	if s.isSilent(ack.Stream) {
		return ""
	}
	reading, cancel := context.WithTimeout(ctx, readTimeout(ctx))
	defer cancel()
	reply, err := s.conn.RequestWithContext(reading, s.getPrefix+ack.Stream, fmt.Appendf(nil, `{"seq":%d}`, ack.Sequence))
	if err != nil {
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			s.noteSilence(ack.Stream)
		}
		return ""
	}
	var answer struct {
		Message struct {
			Headers []byte `json:"hdrs"`
		} `json:"message"`
	}
	if json.Unmarshal(reply.Data, &answer) != nil || len(answer.Message.Headers) == 0 {
		return ""
	}
	headers, err := natsgo.DecodeHeadersMsg(answer.Message.Headers)
	if err != nil {
		return ""
	}
	return headers.Get(header.CopyID)
}
