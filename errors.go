package pgoutbox

import "github.com/pgoutbox/pgoutbox/internal/support/errs"

// The library returns these wrapped, with the topic and the cause. Test for them
// with [errors.Is].
var (
	// ErrExclusiveLeaseHeld says that the topic is exclusive, and another client holds
	// its lease, the right to deliver it. See [Client.AcquireTopic].
	ErrExclusiveLeaseHeld = errs.ErrLeaseHeld
	// ErrExclusiveLeaseRequired says that the topic is exclusive, and nobody holds
	// its lease. Acquire it, or end its exclusivity with [Client.MakeShared].
	ErrExclusiveLeaseRequired = errs.ErrLeaseRequired
	// ErrInvalidTopic refuses a topic's name. A name is 1 to 255 bytes of UTF-8, with no NUL.
	ErrInvalidTopic = errs.ErrInvalidTopic
	// ErrInvalidMessage refuses a message that breaks a rule of [MessageOpts].
	// Nothing was added, and the transaction still works.
	ErrInvalidMessage = errs.ErrInvalidMessage
	// ErrInvalidOption refuses an option or a filter. The text names it, and what is wrong.
	ErrInvalidOption = errs.ErrInvalidOption
	// ErrNoFlusher says that the topic cannot be delivered, because [Client.AddFlusher]
	// has not been called for it. From [Client.Run] it says that no topic has a flusher.
	ErrNoFlusher = errs.ErrNoFlusher
	// ErrNoTransaction says that the transaction was nil, or that the context carried none.
	ErrNoTransaction = errs.ErrNoTransaction
	// ErrClosed says that [Client.Close] has been called. A subscription that Close ends
	// returns it, and that is no failure. A call that needs the lease of an exclusive
	// topic also returns it once the context given to [New] has ended.
	ErrClosed = errs.ErrClosed
	// ErrEmptyFilter refuses to redrive, delete or erase with a filter that would
	// match everything, as one does whose fields were left unset by mistake.
	ErrEmptyFilter = errs.ErrEmptyFilter
	// ErrMessageNotFound says that the topic has no pending message with that id.
	// It may have been delivered in the meantime.
	ErrMessageNotFound = errs.ErrMessageNotFound
	// ErrForeignSchema refuses a schema in which something else has tables with the
	// outbox's names. They are left alone. Choose another with [WithSchema].
	ErrForeignSchema = errs.ErrForeignSchema
	// ErrSchemaTooNew refuses a schema that a later version of the library has
	// migrated in a way that this version cannot work with. Upgrade the library.
	ErrSchemaTooNew = errs.ErrSchemaTooNew
)
