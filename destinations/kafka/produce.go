package kafka

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/header"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// Upper bounds on the bytes that the protocol adds.
const (
	requestOverhead = 1024
	recordOverhead  = 256 // the batch, the record, and the library's headers
	headerOverhead  = 10
)

var (
	// Kafka gives no header a meaning of its own.
	headerRules = header.Rules{}

	errWithdrawn = send.Shared(pgoutbox.Unavailable(errors.New("withdrawn after another record failed")))
)

// pipelines relies on an idempotent client, which fails everything behind a record that
// fails, and on having the topic to itself.
func (f *Flusher) pipelines(*pgoutbox.Message) bool {
	return f.idempotent && !f.shared.hasStragglers()
}

// sizeBound returns an upper bound on the size of a message's record.
func sizeBound(msg *pgoutbox.Message) int64 {
	size := recordOverhead + len(msg.Topic) + len(msg.Key) + len(msg.Payload)
	for name, value := range headerRules.Encode(msg.Headers) {
		size += headerOverhead + len(name) + len(value)
	}
	return int64(size)
}

// produce sends one round.
func (f *Flusher) produce(ctx context.Context, parcels []*send.Parcel) error {
	pipelined := send.Pipelined(parcels)
	for len(parcels) > 0 {
		piece := f.nextPiece(parcels, pipelined)
		if err := f.producePiece(ctx, piece, pipelined); err != nil {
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
func (f *Flusher) nextPiece(parcels []*send.Parcel, pipelined bool) []*send.Parcel {
	var total int64
	for i, p := range parcels {
		size := sizeBound(p.Message)
		if total += size; size >= f.batchLimit || pipelined && total >= f.batchLimit {
			return parcels[:max(i, 1)]
		}
	}
	return parcels
}

// producePiece settles parcels. Unless all were stored, it returns the error for the rest of the round.
func (f *Flusher) producePiece(ctx context.Context, piece []*send.Parcel, pipelined bool) error {
	turn, err := f.shared.enter(ctx, pipelined && len(piece) > 1)
	if err != nil {
		return err
	}
	defer turn.end()
	if len(piece) == 1 {
		err := f.produceOne(ctx, turn, piece[0].Message)
		if piece[0].Settle(err); err != nil {
			return errWithdrawn
		}
		return nil
	}
	exclusive := send.Exclusive(ctx)
	records := make([]*kgo.Record, len(piece))
	for i, p := range piece {
		records[i] = f.record(p.Message, exclusive)
	}
	return f.produceAll(ctx, turn, records, func(i int, err error) { piece[i].Settle(err) })
}

// produceAll hands records to the client, and passes on the answer for each, even if
// that comes after ctx has ended. It returns an error unless all were acknowledged.
func (f *Flusher) produceAll(ctx context.Context, turn turn, records []*kgo.Record, settle func(i int, err error)) error {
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
				settle(i, f.classify(err))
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
	straggle := func() { f.shared.straggle(turn, answered) }
	defer time.AfterFunc(longestTurn, straggle).Stop()
	// Flush cuts the client's linger short. It fails only when waiting ends.
	_ = turn.client.Flush(waiting)
	<-waiting.Done()
	if ctx.Err() != nil {
		straggle()
		f.shared.doubt()
		return ctx.Err()
	}
	if sending.Err() != nil {
		return errWithdrawn
	}
	return nil
}

func (f *Flusher) record(msg *pgoutbox.Message, exclusive bool) *kgo.Record {
	r := &kgo.Record{Topic: f.topic, Value: msg.Payload, Headers: make([]kgo.RecordHeader, 0, 2+len(msg.Headers))}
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

// classify says what the failure of a record means. One that may be due to another
// record is marked as shared.
func (f *Flusher) classify(err error) error {
	// The client gives all of a partition's records the error of the first one's context.
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return errWithdrawn
	}
	switch code, _ := errors.AsType[*kerr.Error](err); code {
	case kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord:
		return send.Shared(pgoutbox.Permanent(err))
	case kerr.CorruptMessage, kerr.UnknownServerError:
		return send.Shared(err)
	case kerr.ClusterAuthorizationFailed, kerr.UnknownTopicID:
		// The client was refused a producer id, or holds the id of a deleted topic.
		f.shared.spent.Store(true)
	}
	f.shared.doubt()
	return pgoutbox.Unavailable(err)
}
