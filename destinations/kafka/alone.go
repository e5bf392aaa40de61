package kafka

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// produceOne sends one message, and returns an answer that is about that message only.
//
// The client's refusal does not show that the record is at fault. It may have shared a
// batch or a buffer with those of another flush, or of the application. Or it may only
// be above the client's limit for a batch. So the broker is then asked directly.
func (r *topicRound) produceOne(ctx context.Context, turn turn, msg *pgoutbox.Message) error {
	record := newRecord(msg, r.topic.name, send.Exclusive(ctx))
	answer := make(chan error, 1)
	_ = r.produceAll(ctx, turn, []*kgo.Record{record}, func(_ int, err error) { answer <- err })
	var err error
	select {
	case err = <-answer:
	default:
		return pgoutbox.Unavailable(context.Cause(ctx))
	}
	switch {
	case !send.IsShared(err), errors.Is(err, errWithdrawn):
		return err
	case errors.Is(err, kerr.MessageTooLarge) && contentSize(record) > r.hardLimit:
		return send.Own(err)
	case errors.Is(err, kerr.UnknownServerError) && record.Partition == 0:
		// The client also gives this error for the topic's metadata. It has then chosen no
		// partition, and a request of our own would put the key in the wrong one.
		r.topic.doubt()
		return send.Own(err)
	default:
		turn.end() // The request does not touch the client's buffers.
		return r.topic.requestAlone(ctx, turn.route, record)
	}
}

// contentSize counts a record as the client does for MaxBufferedBytes.
func contentSize(r *kgo.Record) int64 {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return int64(size)
}

// requestAlone sends a record in a produce request of its own, past the client's buffers.
// The record has been through the client, which has run its hooks and chosen the partition.
func (t *sharedTopic) requestAlone(ctx context.Context, via route, r *kgo.Record) error {
	leader, _, err := via.client.PartitionLeader(t.name, r.Partition)
	if err != nil || leader < 0 {
		return t.classify(via.client, kerr.LeaderNotAvailable)
	}
	compressor, _ := via.client.OptValue(kgo.WithCompressor).(kgo.Compressor)
	request := kmsg.NewPtrProduceRequest() // The client fills in its RequiredAcks.
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: t.name, TopicID: via.topicID,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: r.Partition, Records: encodeBatch(r, compressor)}},
	}}
	response, err := request.RequestWith(ctx, via.client.Broker(int(leader)))
	switch {
	case err != nil:
	case len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1:
		err = errors.New("the broker's answer leaves out the record")
	default:
		err = kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
	}
	if err == nil || ctx.Err() != nil {
		return pgoutbox.Unavailable(err)
	}
	return send.Own(t.classify(via.client, err))
}

// Where the fields of an encoded record batch end. Its length and its checksum each
// cover all that follows them.
const (
	batchLengthEnd = 12
	batchCRCEnd    = 21
)

// encodeBatch makes a record batch of one record, with no producer id. It compresses as
// the client would, because a topic's limit applies to the compressed size.
func encodeBatch(r *kgo.Record, compressor kgo.Compressor) []byte {
	record := kmsg.Record{Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, kmsg.Header(h))
	}
	// A record starts with its length as a varint. That is 0 here, which takes one byte.
	body := record.AppendTo(nil)[1:]
	batch := kmsg.RecordBatch{
		Magic: 2, PartitionLeaderEpoch: -1, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		FirstTimestamp: r.Timestamp.UnixMilli(), MaxTimestamp: r.Timestamp.UnixMilli(),
		NumRecords: 1, Records: append(binary.AppendVarint(nil, int64(len(body))), body...),
	}
	if compressor != nil {
		if packed, codec := compressor.Compress(new(bytes.Buffer), batch.Records); packed != nil && len(packed) < len(batch.Records) {
			batch.Records, batch.Attributes = packed, int16(codec)
		}
	}
	encoded := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(encoded[batchLengthEnd-4:], uint32(len(encoded)-batchLengthEnd))
	binary.BigEndian.PutUint32(encoded[batchCRCEnd-4:], crc32.Checksum(encoded[batchCRCEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return encoded
}
