package kafka

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// partitionEnds catches acknowledgements of records that were not stored.
//
// A client that has forgotten a topic numbers its records from 0 again. It may have
// written to the new topic before it noticed the change, as it does before Kafka 4.1.
// The broker then takes a batch with the same numbers for a repeat, and answers with the
// earlier batch's offset. That lies below where the partition ended when the client forgot.
type partitionEnds struct {
	mu sync.Mutex
	// offsets has the end of each partition that has stored no record since.
	offsets map[int32]int64
}

// load reads where the topic's partitions end now.
func (e *partitionEnds) load(ctx context.Context, client *kgo.Client, topic *kmsg.MetadataResponseTopic) error {
	const latest = -1
	asked := kmsg.ListOffsetsRequestTopic{Topic: *topic.Topic}
	for _, p := range topic.Partitions {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = p.Partition, latest
		asked.Partitions = append(asked.Partitions, partition)
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = append(request.Topics, asked)
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	offsets := map[int32]int64{}
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
			offsets[p.Partition] = p.Offset
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.offsets = offsets
	return nil
}

// stored reports whether an acknowledged record was really appended.
func (e *partitionEnds) stored(r *kgo.Record) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if end, watched := e.offsets[r.Partition]; watched && r.Offset < end {
		return false
	}
	delete(e.offsets, r.Partition)
	return true
}
