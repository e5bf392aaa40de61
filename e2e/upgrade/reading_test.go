package upgrade

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgoutbox/pgoutbox"
)

// storedMessage returns the nth message of a batch, as [storedFunction] made it.
func (z size) storedMessage(batch, n, keys int) pgoutbox.Message {
	number := strconv.Itoa(n)
	msg := pgoutbox.Message{
		Headers: map[string]string{"n": number},
		Payload: []byte(`{"n":` + number + "}" + strings.Repeat(" ", z.padding)),
	}
	binary.BigEndian.PutUint64(msg.EventID[8:], uint64(batch*idsPerBatch+n))
	if keys > 0 {
		msg.Key = storedKey((n - 1) % keys)
	}
	return msg
}

func storedKey(i int) string { return fmt.Sprintf("%07d", i) }

func (s *site) checkWhole(got *pgoutbox.Message, want pgoutbox.Message) {
	s.t.Helper()
	if got.EventID != want.EventID || got.Key != want.Key || !maps.Equal(got.Headers, want.Headers) || !bytes.Equal(got.Payload, want.Payload) {
		s.t.Fatalf("on %s got the message %+v, want %+v", got.Topic, *got, want)
	}
}

// checkStoredRowsWork has a new client use each kind of row that the release left.
func (s *site) checkStoredRowsWork(client *pgoutbox.Client, size size) {
	s.t.Helper()
	s.checkFound(client, size)
	s.checkBacklogDrains(client, size)
	s.checkSentAgain(client, size)
	s.checkRepeatsAreDropped(client, size)
}

func (s *site) checkFound(client *pgoutbox.Client, size size) {
	s.t.Helper()
	for _, c := range []struct {
		topic string
		state pgoutbox.MessageState
		want  pgoutbox.Message
	}{
		{storedDelayed, pgoutbox.StateDelayed, size.storedMessage(delayedBatch, delayedMessages, 0)},
		{storedDead, pgoutbox.StateDead, size.storedMessage(deadBatch, size.rows, sharedKeys)},
		{storedArchived, pgoutbox.StateArchived, size.storedMessage(archivedBatch, size.rows, sharedKeys)},
	} {
		found, err := client.Find(s.t.Context(), pgoutbox.FindFilter{Topic: c.topic, EventID: c.want.EventID})
		s.must(err)
		if len(found) != 1 || found[0].State != c.state {
			s.t.Fatalf("on %s found %+v, want one message that is %s", c.topic, found, c.state)
		}
		s.checkWhole(&found[0].Message, c.want)
	}
}

// deliverAll passes on a topic's messages until none is ready.
func (s *site) deliverAll(client *pgoutbox.Client, topic string, each func(*pgoutbox.Message)) {
	s.t.Helper()
	client.AddFlusher(topic, pgoutbox.NewNopFlusher())
	for {
		msgs, err := client.ProcessMessages(s.t.Context(), topic, pgoutbox.WithBatchSize(5000))
		s.must(err)
		if len(msgs) == 0 {
			return
		}
		for _, msg := range msgs {
			each(msg)
		}
	}
}

func (s *site) checkBacklogDrains(client *pgoutbox.Client, size size) {
	s.t.Helper()
	total, ofKey := 0, map[string]int{}
	s.deliverAll(client, storedReady, func(msg *pgoutbox.Message) {
		key, err := strconv.Atoi(msg.Key)
		s.must(err)
		// The keys were dealt out in turn, so it is known which message of its key must come next.
		s.checkWhole(msg, size.storedMessage(readyBatch, 1+key+sharedKeys*ofKey[msg.Key], sharedKeys))
		ofKey[msg.Key]++
		total++
	})
	if total != size.rows {
		s.t.Errorf("%d messages of the backlog were delivered, want %d", total, size.rows)
	}
}

// checkSentAgain retries a stuck key, redrives a dead letter and replays an archived message.
func (s *site) checkSentAgain(client *pgoutbox.Client, size size) {
	s.t.Helper()
	ctx := s.t.Context()
	expect := func(topic string, want ...pgoutbox.Message) {
		s.t.Helper()
		var got []*pgoutbox.Message
		s.deliverAll(client, topic, func(msg *pgoutbox.Message) { got = append(got, msg) })
		if len(got) != len(want) {
			s.t.Fatalf("%d messages of %s were delivered, want %d", len(got), topic, len(want))
		}
		for i := range got {
			s.checkWhole(got[i], want[i])
		}
	}

	_, err := client.RetryNow(ctx, storedStuck, storedKey(0))
	s.must(err)
	expect(storedStuck, size.storedMessage(stuckBatch, 1, size.rows), size.storedMessage(stuckBatch, size.rows+1, size.rows))

	dead := size.storedMessage(deadBatch, 1, sharedKeys)
	_, err = client.RedriveDead(ctx, pgoutbox.DeadFilter{Topic: storedDead, EventID: dead.EventID})
	s.must(err)
	expect(storedDead, dead)

	archived := size.storedMessage(archivedBatch, 1, sharedKeys)
	_, err = client.Replay(ctx, pgoutbox.ReplayFilter{Topic: storedArchived, EventID: archived.EventID})
	s.must(err)
	expect(storedArchived, archived)
}

// checkRepeatsAreDropped tries the last dedup key and the last event of the inbox, and then one that is not stored.
func (s *site) checkRepeatsAreDropped(client *pgoutbox.Client, size size) {
	s.t.Helper()
	ctx := s.t.Context()
	for fresh, n := range []int{size.rows, size.rows + 1} {
		var handled bool
		s.must(pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) (err error) {
			eventID := size.storedMessage(inboxBatch, n, 0).EventID
			if handled, err = client.HandleOnce(ctx, tx, storedReceiver, eventID, func(context.Context) error { return nil }); err != nil {
				return err
			}
			return client.AddMessages(ctx, tx, storedDedup, []pgoutbox.MessageOpts{{Payload: []byte("{}"), DedupKey: storedKey(n - 1)}})
		}))
		added := s.count("SELECT count(*) FROM outbox.messages WHERE topic = $1", storedDedup)
		if added != fresh || handled != (fresh == 1) {
			s.t.Errorf("with %d rows stored, number %d added %d messages, and was handled: %t", size.rows, n, added, handled)
		}
	}
}
