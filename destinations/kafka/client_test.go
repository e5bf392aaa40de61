package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// idleClient returns the state of a client that is never used, and so never dials.
func idleClient(t *testing.T) *sharedClient {
	client, err := kgo.NewClient(kgo.SeedBrokers("127.0.0.1:1"), kgo.DisableClientMetrics())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return shareClient(client)
}

func TestOnlyTopicsThatExistAndAreInUseAreRemembered(t *testing.T) {
	c := idleClient(t)
	for _, name := range []string{"missing", "recent", "idle", "straggling", "busy"} {
		topic := c.acquire(name)
		topic.found = name != "missing"
		c.release(topic)
		if name != "recent" {
			topic.usedAt = time.Now().Add(-2 * forgetAfter)
		}
	}
	if c.topics["missing"] != nil {
		t.Error("a topic that was not found is remembered")
	}
	c.topics["straggling"].stragglers.Add(1)
	c.acquire("busy")
	c.sweptAt = time.Time{}
	c.acquire("new")
	for name, want := range map[string]bool{"recent": true, "idle": false, "straggling": true, "busy": true} {
		if got := c.topics[name] != nil; got != want {
			t.Errorf("%s is remembered: %v, want %v", name, got, want)
		}
	}
}

func TestTopicsShareAStandInUntilItFailsThem(t *testing.T) {
	c := idleClient(t)
	a, b := c.acquire("a"), c.acquire("b")
	moveOn := func(topic *sharedTopic) *standIn {
		if err := topic.replaceClient(); err != nil {
			t.Fatal(err)
		}
		return topic.standIn
	}
	first := moveOn(a)
	if moveOn(b) != first {
		t.Fatal("two topics have a stand-in each")
	}
	second := moveOn(a)
	if second == first || first.client.Context().Err() != nil {
		t.Fatal("want a new stand-in for the topic that moved, and the old one open for the other")
	}
	if moveOn(b) != second {
		t.Fatal("the other topic did not follow")
	}
	<-first.client.Context().Done()
}
