package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/pgoutbox/pgoutbox"
	"github.com/pgoutbox/pgoutbox/destinations/internal/send"
)

// classify says what it means that client failed a record. A failure that may be due to
// another record is marked as shared.
func (t *sharedTopic) classify(client *kgo.Client, err error) error {
	// The client gives all of a partition's records the error of the first one's context.
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return errWithdrawn
	}
	switch code, _ := errors.AsType[*kerr.Error](err); code {
	case kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord:
		return send.Shared(pgoutbox.Permanent(err))
	case kerr.CorruptMessage, kerr.UnknownServerError:
		return send.Shared(err)
	case kerr.ClusterAuthorizationFailed: // The client was refused a producer id.
		t.spent.Store(true)
		if client == t.user {
			t.refusedID.Store(true)
		}
	case kerr.UnknownTopicID: // The client holds the id of a deleted topic.
		t.spent.Store(true)
	}
	t.doubt()
	return blameTopic(err)
}

// blameTopic marks an outage as the topic's own if a broker has answered with it, and it
// is not about the client's login. A nil err stays nil.
func blameTopic(err error) error {
	switch code, _ := errors.AsType[*kerr.Error](err); code {
	case nil, kerr.ClusterAuthorizationFailed, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState:
		return pgoutbox.Unavailable(err)
	default:
		return send.TargetDown(err)
	}
}
