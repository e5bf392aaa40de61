package conformance_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/pgoutbox/pgoutbox/destinations/kafka"
	"github.com/pgoutbox/pgoutbox/e2e/internal/brokers"
)

// guardedTopic is a topic on a broker that checks ACLs. The client's user starts with none.
type guardedTopic struct {
	broker        *brokers.Kafka
	admin, client *kgo.Client
	outbox        outbox
}

func newGuardedTopic(t *testing.T) guardedTopic {
	broker := brokers.StartKafka(t, kfake.EnableSASL(), kfake.EnableACLs(),
		kfake.Superuser("PLAIN", "admin", "secret"), kfake.User("PLAIN", "app", "secret"))
	broker.Declare(t, topic)
	login := func(user string) kgo.Opt { return kgo.SASL(plain.Auth{User: user, Pass: "secret"}.AsMechanism()) }
	broker.ReadOpts = []kgo.Opt{login("admin")}
	client := kafkaClient(t, broker.Addr(), login("app"), kgo.MetadataMaxAge(time.Hour))
	return guardedTopic{broker, kafkaClient(t, broker.Addr(), login("admin")), client, newOutbox(t, must(kafka.New(client, topic))(t), -1)}
}

func (g guardedTopic) grant(t *testing.T, operation kmsg.ACLOperation) {
	g.grantOn(t, topic, operation)
}

func (g guardedTopic) grantOn(t *testing.T, topic string, operation kmsg.ACLOperation) {
	request := kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: topic, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: "User:app", Host: "*", Operation: operation, PermissionType: kmsg.ACLPermissionTypeAllow,
	}}}
	check(t, kerr.ErrorForCode(must(request.RequestWith(t.Context(), g.admin))(t).Results[0].ErrorCode))
}

func (g guardedTopic) revokeAll(t *testing.T) {
	request := kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}}}
	check(t, kerr.ErrorForCode(must(request.RequestWith(t.Context(), g.admin))(t).Results[0].ErrorCode))
}

// wantRecovery checks that messages stay until WRITE is granted, and then arrive.
func (g guardedTopic) wantRecovery(t *testing.T, earlier ...string) {
	batch := stays(t, g.outbox, func() { g.grant(t, kmsg.ACLOperationWrite) })
	wantStoredOnce(t, g.broker.Read(t, topic), append(earlier, batch...)...)
}

func TestKafkaRecoversOnceWriteIsGranted(t *testing.T) {
	t.Parallel()
	t.Run("to a user with no ACL", func(t *testing.T) {
		t.Parallel()
		newGuardedTopic(t).wantRecovery(t)
	})

	t.Run("to a user who could only describe the topic", func(t *testing.T) {
		t.Parallel()
		g := newGuardedTopic(t)
		g.grant(t, kmsg.ACLOperationDescribe)
		g.wantRecovery(t)
		// A client that was refused a producer id would be of no more use to the application.
		_, _, err := g.client.ProducerID(t.Context())
		check(t, err)
	})

	t.Run("after the application has had its producer id refused", func(t *testing.T) {
		t.Parallel()
		g := newGuardedTopic(t)
		g.grant(t, kmsg.ACLOperationDescribe)
		wantError(t, g.client.ProduceSync(t.Context(), &kgo.Record{Topic: topic}).FirstErr(), "CLUSTER_AUTHORIZATION_FAILED")
		g.wantRecovery(t)
	})

	t.Run("again, after the client has seen it revoked", func(t *testing.T) {
		t.Parallel()
		g := newGuardedTopic(t)
		g.grant(t, kmsg.ACLOperationWrite)
		g.outbox.add(t, messages("w1"))
		g.outbox.drain(t)

		g.revokeAll(t)
		reloadMetadata(t, g.broker, g.client)
		g.wantRecovery(t, "w1")
	})
}
