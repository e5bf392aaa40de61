package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// creationTries bounds the wait for a topic that the broker is creating: about 3 s.
const creationTries = 6

// prepare checks that the topic can be produced to, and mends what the client remembers
// of it. The client holds on to some refusals long after their cause has gone.
func (t *sharedTopic) prepare(ctx context.Context) error {
	topic, err := t.lookUp(ctx)
	if err != nil {
		return err
	}
	if err := t.checkProducerID(ctx); err != nil {
		return err
	}
	switch {
	case len(t.ids) == 0:
		t.ids = append(t.ids, topic.TopicID)
	case !slices.Contains(t.ids, topic.TopicID):
		// The topic was deleted and made again, and the client refuses the new one until it
		// forgets the old. That has a danger, so it is not done on a mere suspicion.
		t.client.PurgeTopicsFromProducing(t.name)
		if err := t.ends.load(ctx, t.client, topic); err != nil {
			return err
		}
		t.ids = append(t.ids, topic.TopicID)
	default:
		// The client does not see a request of our own fail, so it has not heard if a leader moved.
		t.client.ForceMetadataRefresh()
	}
	return nil
}

// lookUp returns the topic's metadata. Brokers before 2.8 give it an id of zeros.
func (t *sharedTopic) lookUp(ctx context.Context) (*kmsg.MetadataResponseTopic, error) {
	creates := t.client.OptValue(kgo.AllowAutoTopicCreation) == true
	for try := 1; ; try++ {
		request := kmsg.NewPtrMetadataRequest()
		request.Topics = []kmsg.MetadataRequestTopic{{Topic: &t.name}}
		request.AllowAutoTopicCreation = creates
		response, err := request.RequestWith(ctx, t.client)
		if err != nil {
			return nil, err
		}
		if len(response.Topics) != 1 {
			return nil, errors.New("the broker's metadata leaves out the topic")
		}
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
		if !creates || !kerr.IsRetriable(err) || try == creationTries || !backoff.Sleep(ctx, backoff.Standard(try)) {
			return &response.Topics[0], err
		}
	}
}

// checkProducerID asks for a producer id, and throws it away. A user who may write to
// no topic is refused one. If the client heard that itself, it would never ask again.
func (t *sharedTopic) checkProducerID(ctx context.Context) error {
	if t.mayInit || t.client.OptValue(kgo.DisableIdempotentWrite) == true {
		return nil
	}
	// Any other failure is left to the client, which knows when it can do without an id.
	response, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, t.client)
	if err == nil && response.ErrorCode == kerr.ClusterAuthorizationFailed.Code {
		return fmt.Errorf("the user needs the WRITE permission on the topic: %w", kerr.ClusterAuthorizationFailed)
	}
	t.mayInit = err == nil && response.ErrorCode == 0
	return nil
}
