package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// leaderless lists a topic's partitions that have no leader.
//
// The client would keep a record for one of them, with no answer, until it has. To the
// flusher the whole topic would look silent, then well at a probe that goes to another
// partition, then silent again. So a routed flusher keeps such records from the client.
type leaderless struct {
	partitions map[int]bool
	// total counts all the topic's partitions.
	total int
	// since is when some partition was first seen with no leader.
	since, checkedAt time.Time
}

// recheckAfter is how long the list is believed.
const recheckAfter = time.Second

// noteLeaders takes in the topic's metadata.
func (t *sharedTopic) noteLeaders(topic *kmsg.MetadataResponseTopic) {
	now := time.Now()
	next := &leaderless{partitions: map[int]bool{}, total: len(topic.Partitions), since: now, checkedAt: now}
	for _, p := range topic.Partitions {
		if p.Leader < 0 || p.ErrorCode == kerr.LeaderNotAvailable.Code {
			next.partitions[int(p.Partition)] = true
		}
	}
	if len(next.partitions) == 0 {
		next = nil
	} else if last := t.leaderless.Load(); last != nil {
		next.since = last.since
	}
	t.leaderless.Store(next)
}

// snoozeLeaderless settles the parcels whose partition has no leader, and returns the others.
func (t *sharedTopic) snoozeLeaderless(ctx context.Context, parcels []*send.Parcel) ([]*send.Parcel, error) {
	if last := t.leaderless.Load(); last != nil && time.Since(last.checkedAt) > recheckAfter {
		t.doubt()
	}
	if !t.ready.Load() {
		turn, err := t.enter(ctx, false, askOnce) // This checks the topic.
		if err != nil {
			return nil, err
		}
		turn.end()
	}
	down := t.leaderless.Load()
	partitioner, ok := t.user.OptValue(kgo.RecordPartitioner).(kgo.Partitioner)
	if down == nil || !ok {
		return parcels, nil
	}
	if len(down.partitions) == down.total {
		return nil, send.TargetDown(kerr.LeaderNotAvailable)
	}

	var others []*send.Parcel
	forTopic, exclusive := partitioner.ForTopic(t.name), send.Exclusive(ctx)
	for _, p := range parcels {
		if partition, bound := partitionOf(newRecord(p.Message, t.name, exclusive), forTopic, down.total); bound && down.partitions[partition] {
			cause := fmt.Errorf("partition %d: %w", partition, kerr.LeaderNotAvailable)
			p.Settle(send.Snooze(cause, send.RestAfter(time.Since(down.since))))
		} else {
			others = append(others, p)
		}
	}
	return others, nil
}

// partitionOf returns the partition that a record is bound to, by its key. For any
// other record the client picks one that has a leader.
func partitionOf(r *kgo.Record, partitioner kgo.TopicPartitioner, total int) (partition int, bound bool) {
	if !partitioner.RequiresConsistency(r) {
		return 0, false
	}
	// One that can weigh the partitions' backlogs, as the default does, must be called that way.
	if weighing, ok := partitioner.(kgo.TopicBackupPartitioner); ok {
		return weighing.PartitionByBackup(r, total, &noBacklogs{total}), true
	}
	return partitioner.Partition(r, total), true
}

// noBacklogs is a [kgo.TopicBackupIter] over partitions that have nothing buffered.
type noBacklogs struct{ left int }

func (b *noBacklogs) Next() (partition int, buffered int64) {
	b.left--
	return b.left, 0
}

func (b *noBacklogs) Rem() int { return b.left }
