package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// creationWait is how many times a topic is looked up, if the broker may be creating it.
// A broker that will never create it can give the same answer.
type creationWait int

const (
	// awaitCreation takes about 3 s.
	awaitCreation creationWait = 6
	// askOnce is for a routed flusher, whose other topics would have to wait too.
	askOnce creationWait = 1
)

// prepare checks that the topic can be produced to, and replaces a client that holds on
// to a refusal whose cause has gone.
func (t *sharedTopic) prepare(ctx context.Context, wait creationWait) error {
	topic, err := t.lookUp(ctx, wait)
	if err != nil {
		return err
	}
	t.found = true
	t.noteLeaders(topic)
	// A partitioner may differ from topic to topic, and NewRouted could not know this one.
	if err := checkClient(t.user, t.name); err != nil {
		return send.TargetDown(err)
	}
	if t.standIn == nil && t.refusedID.Load() {
		t.spent.Store(true)
	}
	if err := t.checkProducerID(ctx); err != nil {
		return err
	}
	if madeAgain := t.route.topicID != [16]byte{} && t.route.topicID != topic.TopicID; madeAgain {
		t.spent.Store(true)
	}
	t.route.topicID = topic.TopicID
	// A straggler's records must not arrive after those of the next client.
	if t.spent.Load() && !t.hasStragglers() {
		return t.replaceClient()
	}
	// The client does not see a request of our own fail, so it has not heard if a leader moved.
	t.route.client.ForceMetadataRefresh()
	return nil
}

// replaceClient moves on to a stand-in.
func (t *sharedTopic) replaceClient() error {
	next, err := t.standIns.replace(t.standIn)
	if err != nil {
		return err
	}
	t.route.client, t.standIn = next.client, next
	t.spent.Store(false)
	return nil
}

// lookUp returns the topic's metadata. Brokers before 2.8 give it an id of zeros.
func (t *sharedTopic) lookUp(ctx context.Context, wait creationWait) (*kmsg.MetadataResponseTopic, error) {
	creates := t.user.OptValue(kgo.AllowAutoTopicCreation) == true
	for try := 1; ; try++ {
		request := kmsg.NewPtrMetadataRequest()
		request.Topics = []kmsg.MetadataRequestTopic{{Topic: &t.name}}
		request.AllowAutoTopicCreation = creates
		response, err := request.RequestWith(ctx, t.user)
		if err != nil {
			return nil, err
		}
		if len(response.Topics) != 1 {
			return nil, errors.New("the broker's metadata leaves out the topic")
		}
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
		if !creates || !kerr.IsRetriable(err) || try == int(wait) || !backoff.Sleep(ctx, backoff.Standard(try)) {
			return &response.Topics[0], blameTopic(err)
		}
	}
}

// checkProducerID asks for a producer id, and throws it away. A user who may write to
// no topic is refused one. If the client heard that itself, it would never ask again.
func (t *sharedTopic) checkProducerID(ctx context.Context) error {
	if t.user.OptValue(kgo.DisableIdempotentWrite) == true {
		return nil
	}
	if err := t.askingForID.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.askingForID.Release(1)
	if t.mayInit && !t.spent.Load() {
		return nil
	}
	// Any other failure is left to the client, which knows when it can do without an id.
	response, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, t.user)
	if err == nil && response.ErrorCode == kerr.ClusterAuthorizationFailed.Code {
		return fmt.Errorf("the user needs the WRITE permission on the topic: %w", kerr.ClusterAuthorizationFailed)
	}
	t.mayInit = err == nil && response.ErrorCode == 0
	return nil
}
