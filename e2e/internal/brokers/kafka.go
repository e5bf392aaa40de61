package brokers

import (
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pgoutbox/pgoutbox/internal/testenv/localproc"
)

const partitions = 3

// Kafka is kfake, which speaks Kafka's protocol in this process, with one broker and its data on disk.
type Kafka struct {
	// Cluster is nil while the broker is stopped.
	Cluster *kfake.Cluster
	// ReadOpts are added to the client that [Kafka.Read] uses, such as for a login.
	ReadOpts []kgo.Opt

	port int
	opts []kfake.Opt
}

// StartKafka starts a broker.
func StartKafka(t testing.TB, opts ...kfake.Opt) *Kafka {
	t.Helper()
	k := &Kafka{port: freePort(t)}
	k.opts = append([]kfake.Opt{kfake.Ports(k.port), kfake.DataDir(t.TempDir())}, opts...)
	t.Cleanup(k.Stop)
	k.Start(t)
	return k
}

// Addr returns the broker's host and port.
func (k *Kafka) Addr() string { return localproc.Addr(k.port) }

// Start starts a stopped broker.
func (k *Kafka) Start(t testing.TB) {
	t.Helper()
	whenPortIsFree(t, func() (err error) {
		k.Cluster, err = kfake.NewCluster(k.opts...)
		return err
	})
}

// Stop closes the broker and its connections.
func (k *Kafka) Stop() {
	if k.Cluster != nil {
		k.Cluster.Close()
		k.Cluster = nil
	}
}

// Declare creates a topic of three partitions.
func (k *Kafka) Declare(t testing.TB, name string) {
	t.Helper()
	check(t, k.Cluster.CreateTopic(name, partitions, nil))
}

// Delete removes a topic.
func (k *Kafka) Delete(t testing.TB, name string) {
	t.Helper()
	check(t, k.Cluster.DeleteTopic(name))
}

// Read returns the records of a topic, one partition after another.
func (k *Kafka) Read(t testing.TB, name string) []Record {
	t.Helper()
	infos := k.Cluster.PartitionInfos(name)
	var stored int64
	for _, info := range infos {
		stored += info.HighWatermark
	}
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(k.Addr()), kgo.ConsumeTopics(name)}, k.ReadOpts...)...)
	check(t, err)
	defer client.Close()

	ctx := deadline(t)
	byPartition := make([][]Record, len(infos))
	for stored > 0 {
		fetches := client.PollFetches(ctx)
		check(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			headers := map[string]string{}
			for _, h := range r.Headers {
				headers[h.Key] = string(h.Value)
			}
			byPartition[r.Partition] = append(byPartition[r.Partition], Record{
				EventID: headers["pgoutbox-event-id"], Topic: headers["pgoutbox-topic"], Key: string(r.Key),
				Payload: r.Value, Headers: headers,
			})
			stored--
		}
	}
	return slices.Concat(byPartition...)
}
