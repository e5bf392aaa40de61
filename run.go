package pgoutbox

import "context"

// Run delivers every topic that has a flusher, until ctx ends. It then lets the flushes
// under way finish, and returns nil. So give it the context that ends when your service
// is told to stop. A shutdown then repeats no message, even if [New] was given that context too.
//
// It runs a [Client.Subscribe] with opts for each topic, including those that get their
// flusher later. If a topic needs other options, call Subscribe for it yourself, and Run
// leaves it alone for as long as that call lasts. Patterns are not included: see
// [Client.SubscribePattern].
//
// Errors of the database and of flushers are logged (see [WithSlog]) and retried, and do
// not end Run. It returns an error if no topic has a flusher ([ErrNoFlusher]), if a topic
// that had one at the start cannot be subscribed to, or if the client is closed
// ([ErrClosed]).
//
// Run does not close the client, since your service may still be adding messages. Call
// [Client.Close] last. A flush that hangs keeps Run waiting until the flush timeout. To wait
// less, call Close with a deadline as soon as ctx has ended.
func (c *Client) Run(ctx context.Context, opts ...SubscribeOpt) error {
	options, err := topicOptions(opts)
	if err != nil {
		return err
	}
	return c.consumer.Run(ctx, options)
}
