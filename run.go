package pgoutbox

import "context"

// Run delivers every topic that has a flusher, until ctx ends. It then lets the flushes
// under way finish, and returns nil. So give it the context that ends when your service
// is told to stop. A shutdown then repeats no message, even if [New] was given that context too.
//
// It runs a [Client.Subscribe] with opts for each topic, including those that get their
// flusher later. If a topic needs other options, call Subscribe for it yourself, and Run
// leaves it alone for as long as that call lasts. To keep Run from it before and after that
// too, as an exclusive topic needs, name it in [WithExcept]. Patterns are not included: see
// [Client.SubscribePattern].
//
// Once it has started, errors of the database and of flushers are logged (see [WithSlog])
// and retried, and do not end Run. It returns an error if no topic has a flusher
// ([ErrNoFlusher]), if the client is closed ([ErrClosed]), or if a topic that had a flusher at
// the start cannot be subscribed to, which a database that is down just then can cause.
//
// Run does not close the client, since your service may still be adding messages. Call
// [Client.Close] last. A flush that hangs keeps Run waiting until the flush timeout, and a
// database that does not answer for up to a minute. To wait less, call Close with a deadline as
// soon as ctx has ended.
func (c *Client) Run(ctx context.Context, opts ...SubscribeOpt) error {
	options, err := subscribeOptions(opts)
	if err != nil {
		return err
	}
	return c.consumer.Run(ctx, options)
}
