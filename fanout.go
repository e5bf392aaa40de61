package pgoutbox

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pgoutbox/pgoutbox/internal/delivery"
	"github.com/pgoutbox/pgoutbox/internal/support/limits"
)

// FanOut returns a flusher that copies each message to every one of the topics.
// A topic has one flusher, so this is how an event reaches several destinations,
// each with its own retries and dead letters.
//
// The copies are added in the transaction that removes the original, so each is made
// exactly once. Each keeps the payload, event id, key, headers and priority of its
// original. Give each of the topics a flusher, as you would any other.
//
// The hooks of [WithAddHook] have seen the original, so they do not run on the copies.
// The exception is a message whose payload a middleware has changed, as by decrypting it.
// Its copies are added like new messages, so that a hook can encrypt them again.
func (c *Client) FanOut(topics ...string) Flusher {
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	return FlusherFunc(func(ctx FlushContext, msgs []*Message) error {
		// A bad list of topics is no message's fault, so those errors are Unavailable.
		if len(topics) == 0 {
			return Unavailable(errors.New("FanOut has no topics"))
		}
		for _, m := range msgs {
			if err := checkCopies(m, topics); err != nil {
				return Unavailable(err)
			}
		}
		for _, topic := range topics {
			if err := c.addCopies(ctx, topic, msgs); err != nil {
				return err
			}
		}
		return nil
	})
}

// FanOutFunc is [Client.FanOut] with the topics chosen for each message, such as by its
// headers. A message for which choose returns none is delivered to nobody, and removed.
//
// If choose returns an invalid topic or the message's own, that message alone fails as
// [Permanent]. choose may be called for a message more than once, and from several
// goroutines at once.
func (c *Client) FanOutFunc(choose func(msg *Message) (topics []string)) Flusher {
	return FlusherFunc(func(ctx FlushContext, msgs []*Message) error {
		if choose == nil {
			return Unavailable(notNil("FanOutFunc", false))
		}
		var failures Failures
		byTopic := map[string][]*Message{}
		for _, m := range msgs {
			topics := slices.Compact(slices.Sorted(slices.Values(choose(m))))
			if err := checkCopies(m, topics); err != nil {
				failures.Add(m, Permanent(err))
				continue
			}
			for _, topic := range topics {
				byTopic[topic] = append(byTopic[topic], m)
			}
		}
		for _, topic := range slices.Sorted(maps.Keys(byTopic)) {
			if err := c.addCopies(ctx, topic, byTopic[topic]); err != nil {
				return err
			}
		}
		return failures.Err() // A failure rolls the copies back, and the other messages are flushed again.
	})
}

// checkCopies says why a message cannot be copied to the topics, or returns nil.
func checkCopies(m *Message, topics []string) error {
	for _, topic := range topics {
		if topic == m.Topic {
			return fmt.Errorf("FanOut would copy topic %q to itself", topic)
		}
		if err := limits.CheckTopic(topic); err != nil {
			return err
		}
	}
	return nil
}

// addCopies adds a copy of each message to the topic, in the flush's transaction.
func (c *Client) addCopies(ctx FlushContext, topic string, msgs []*Message) error {
	copies := make([]MessageOpts, len(msgs))
	for i, m := range msgs {
		copies[i] = MessageOpts{Payload: m.Payload, EventID: m.EventID, Key: m.Key, Headers: m.Headers, Priority: m.Priority}
	}
	asStored := delivery.AsStored(ctx, msgs)
	return c.AddMessages(ctx, ctx.Tx(), topic, copies, func(c *addConfig) error { c.options.Copies = &asStored; return nil })
}
