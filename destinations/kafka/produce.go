package kafka

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// Upper bounds on the bytes that the protocol adds.
const (
	requestOverhead = 1024
	recordOverhead  = 256 // the batch, the record, and the library's headers
	headerOverhead  = 10
)

// handOverWait is how long a topic waits for the others of its round. See [topicRound.hurry].
const handOverWait = 50 * time.Millisecond

var (
	// Kafka gives no header a meaning of its own.
	headerRules = header.Rules{}

	errWithdrawn = send.Shared(send.TargetDown(errors.New("withdrawn after another record failed")))
)

// pipelines relies on an idempotent client, which fails everything behind a record that
// fails, and on having the topic to itself.
func (f *Flusher) pipelines(p *send.Parcel) bool {
	return f.idempotent && !f.shared.hasStragglers(p.Target)
}

// sizeBound returns an upper bound on the size of a message's record.
func sizeBound(msg *pgoutbox.Message) int64 {
	size := recordOverhead + len(msg.Topic) + len(msg.Key) + len(msg.Payload)
	for name, value := range headerRules.Encode(msg.Headers) {
		size += headerOverhead + len(name) + len(value)
	}
	return int64(size)
}

// topicRound is one topic's part of a round.
type topicRound struct {
	topic     *sharedTopic
	wait      creationWait
	hardLimit int64
	// batchLimit is about the size from which the client refuses to buffer a record.
	batchLimit int64
	// handedOver reports whether all the round's other topics have handed over their first records too.
	handedOver func() bool
}

// produce sends one round.
func (f *Flusher) produce(ctx context.Context, parcels []*send.Parcel) error {
	groups := send.ByTarget(parcels)
	var handingOver atomic.Int64
	handingOver.Store(int64(len(groups)))
	return send.SideBySide(ctx, groups, func(group []*send.Parcel) error {
		topic := f.shared.acquire(group[0].Target)
		defer f.shared.release(topic)
		done := sync.OnceFunc(func() { handingOver.Add(-1) })
		defer done()
		wait := awaitCreation
		if f.topics.IsRouted() {
			wait = askOnce
			var err error
			if group, err = topic.snoozeLeaderless(ctx, group); err != nil {
				return err
			}
		}
		round := topicRound{
			topic: topic, wait: wait, hardLimit: f.hardLimit, batchLimit: min(f.hardLimit, int64(f.batchMaxBytes(topic.name))),
			handedOver: func() bool { done(); return handingOver.Load() == 0 },
		}
		return round.produce(ctx, group)
	})
}

func (r *topicRound) produce(ctx context.Context, parcels []*send.Parcel) error {
	pipelined := send.Pipelined(parcels)
	for len(parcels) > 0 {
		piece := r.nextPiece(parcels, pipelined)
		if err := r.producePiece(ctx, piece, pipelined); err != nil {
			return err
		}
		parcels = parcels[len(piece):]
	}
	return nil
}

// nextPiece returns the parcels that may be handed to the client together.
//
// A record that the client may refuse to buffer goes by itself, or those behind it would
// overtake. A pipelined piece is also kept to one record batch. The client sends a full
// batch at once, and its refusal could fall between two records of a key.
func (r *topicRound) nextPiece(parcels []*send.Parcel, pipelined bool) []*send.Parcel {
	var total int64
	for i, p := range parcels {
		size := sizeBound(p.Message)
		if total += size; size >= r.batchLimit || pipelined && total >= r.batchLimit {
			return parcels[:max(i, 1)]
		}
	}
	return parcels
}

// producePiece settles parcels. Unless all were stored, it returns the error for the rest of the round.
func (r *topicRound) producePiece(ctx context.Context, piece []*send.Parcel, pipelined bool) error {
	turn, err := r.topic.enter(ctx, pipelined && len(piece) > 1, r.wait)
	if err != nil {
		return err
	}
	defer turn.end()
	if len(piece) == 1 {
		err := r.produceOne(ctx, turn, piece[0].Message)
		if piece[0].Settle(err); err != nil {
			return errWithdrawn
		}
		return nil
	}
	exclusive := send.Exclusive(ctx)
	records := make([]*kgo.Record, len(piece))
	for i, p := range piece {
		records[i] = newRecord(p.Message, p.Target, exclusive)
	}
	return r.produceAll(ctx, turn, records, func(i int, err error) { piece[i].Settle(err) })
}

// produceAll hands records to the client, and passes on the answer for each, even if
// that comes after ctx has ended. It returns an error unless all were acknowledged.
func (r *topicRound) produceAll(ctx context.Context, turn turn, records []*kgo.Record, settle func(i int, err error)) error {
	// A failure empties its partition's buffer, and a record buffered after that
	// would overtake. So a failure withdraws whatever has not been sent yet.
	sending, withdraw := context.WithCancel(ctx)
	defer withdraw()
	waiting, finish := context.WithCancel(ctx)
	defer finish()

	var open atomic.Int64
	open.Store(int64(len(records)))
	answered := make(chan struct{})
	for i, record := range records {
		promise := func(_ *kgo.Record, err error) {
			if err == nil {
				settle(i, nil)
			} else if ctx.Err() == nil { // Otherwise the round reports its own timeout.
				withdraw()
				settle(i, r.topic.classify(turn.client, err))
			}
			if open.Add(-1) == 0 {
				close(answered)
				finish()
			}
		}
		if err := sending.Err(); err != nil {
			promise(record, err)
			continue
		}
		turn.client.Produce(sending, record, promise)
	}
	straggle := func() { r.topic.straggle(turn, answered) }
	defer time.AfterFunc(longestTurn, straggle).Stop()
	r.hurry(waiting, turn.client)
	<-waiting.Done()
	if ctx.Err() != nil {
		straggle()
		r.topic.doubt()
		return ctx.Err()
	}
	if sending.Err() != nil {
		return errWithdrawn
	}
	return nil
}

// hurry cuts the client's linger short, until waiting ends.
//
// That acts on all the client's topics, and so could send half of what another is handing
// over. So it is left to the last topic of the round, unless that is long in coming. For the
// same reason a straggler stops, if the client will send its records without being told.
func (r *topicRound) hurry(waiting context.Context, client *kgo.Client) {
	if !r.handedOver() && !backoff.Sleep(waiting, handOverWait) {
		return
	}
	if r.topic.sendsSoon {
		var stop context.CancelFunc
		waiting, stop = context.WithTimeout(waiting, longestTurn)
		defer stop()
	}
	_ = client.Flush(waiting) // It fails only when waiting ends.
}

func newRecord(msg *pgoutbox.Message, topic string, exclusive bool) *kgo.Record {
	r := &kgo.Record{Topic: topic, Value: msg.Payload, Headers: make([]kgo.RecordHeader, 0, 2+len(msg.Headers))}
	if msg.Key != "" || exclusive {
		// An empty key, unlike a null one, is hashed to one partition.
		r.Key = append([]byte{}, msg.Key...)
	}
	r.Headers = append(r.Headers,
		kgo.RecordHeader{Key: header.EventID, Value: []byte(msg.EventID.String())},
		kgo.RecordHeader{Key: header.Topic, Value: []byte(msg.Topic)})
	for name, value := range headerRules.Encode(msg.Headers) {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
	}
	return r
}
