package kafka

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/twmb/franz-go/pkg/kgo"
)

// anyTopic stands for the topics that are yet to be chosen, when a client is checked.
const anyTopic = "pgoutbox-any-topic"

var topicName = regexp.MustCompile(`^[a-zA-Z0-9._-]+$`)

const longestName = 249

func checkName(topic string) error {
	if len(topic) > longestName || !topicName.MatchString(topic) || topic == "." || topic == ".." {
		return fmt.Errorf("%.300q is not a topic name: use 1 to %d letters, digits, dots, underscores or hyphens", topic, longestName)
	}
	return nil
}

// checkClient refuses a client that could lose or reorder the topic's messages.
func checkClient(client *kgo.Client, topic string) error {
	if client == nil {
		return errors.New("the client is nil")
	}
	partitioner, _ := client.OptValue(kgo.RecordPartitioner).(kgo.Partitioner)
	keyed := &kgo.Record{Topic: topic, Key: []byte("key")}
	switch {
	case client.OptValue(kgo.RequiredAcks) == kgo.NoAck():
		return errors.New("the client has RequiredAcks(NoAck()), so messages could be lost")
	case client.OptValue(kgo.TransactionalID) != "":
		return errors.New("the client has a TransactionalID, so an acknowledged record could still be aborted")
	case client.OptValue(kgo.DefaultProduceTopicAlways) == true && client.OptValue(kgo.DefaultProduceTopic) != topic:
		return errors.New("the client has DefaultProduceTopicAlways, so records would go to another topic")
	case partitioner != nil && !partitioner.ForTopic(topic).RequiresConsistency(keyed):
		return errors.New("the client's RecordPartitioner ignores keys, so a key would lose its order")
	}
	return nil
}
