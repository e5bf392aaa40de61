package delivery

import (
	"context"
	"time"

	"github.com/pgoutbox/pgoutbox/internal/dbsqlc"
	"github.com/pgoutbox/pgoutbox/internal/dbwrap"
	"github.com/pgoutbox/pgoutbox/internal/support/backoff"
)

// A client can be without a session: for a moment after a failover, or for good if it
// cannot open a connection outside its pool. Slow calls must not hold up their batches
// then either. But other clients need some way to tell whether such a call still runs.
//
// So it has a lease, the column alive_until of its row, which lasts as long as a session
// would. The client renews it through the pool, until the call ends or can join a session.
// If the lease runs out, others free the message. The client cancels the call before that.

// callLease is a context that ends shortly before the database counts the lease as run out.
type callLease struct {
	context.Context
	end context.CancelFunc
	// doubt calls end, unless a renewal resets it in time.
	doubt *time.Timer
	// renewed is when the last statement that gave it time was sent.
	renewed time.Time
}

// startLeases comes just before the batch's commit. The time must run from then, since
// a commit can take effect and yet be slow to answer.
func (d *Delivery) startLeases() {
	if d.Batch.CallsSession != 0 {
		return
	}
	for _, call := range d.detached {
		lease := &callLease{renewed: time.Now()}
		lease.Context, lease.end = context.WithCancel(context.Background())
		lease.doubt = time.AfterFunc(time.Until(d.deliverer.Session.SafeUntil()), lease.end)
		call.lease = lease
		call.endWith([]context.Context{lease})
	}
}

// keepLease renews a call's lease until the call has ended or, if mayJoin, belongs to a
// session. A session is better: it shows a crash at once, and a full pool cannot make it
// lapse. keepLease returns what may have cancelled the call, or still can.
func (dr *Deliverer) keepLease(ctx context.Context, calls *Calls, id int64, call *call, mayJoin bool) []context.Context {
	lease, lifetime := call.lease, dr.Session.Lifetime()
	defer lease.doubt.Stop()
	ends := []context.Context{lease}
	var sessionID int64
	for looks := 1; ; looks++ {
		if term := dr.Session.Current(); term != nil && mayJoin && sessionID == 0 {
			sessionID, ends = term.ID, append(ends, term)
			call.endWith([]context.Context{term})
		}
		if sessionID != 0 || time.Since(lease.renewed) >= lifetime/3 {
			calls.settling.Lock()
			sent, safeUntil := time.Now(), dr.Session.SafeUntil()
			limited, cancel := dbwrap.Uninterrupted(ctx, statementLimit)
			found, err := dr.DB.RenewCall(limited, dbsqlc.RenewCallParams{SessionID: sessionID, Lease: lifetime, ID: id, Token: int64(call.token)})
			cancel()
			calls.settling.Unlock()
			switch {
			case err != nil: // It is tried again at the next look.
			case found == 0:
				lease.end()
				return ends
			case sessionID != 0:
				return ends
			default:
				lease.renewed = sent
				lease.doubt.Reset(time.Until(safeUntil))
			}
		}
		select {
		case <-call.done:
			return ends
		case <-time.After(min(backoff.Delay(looks, 50*time.Millisecond, time.Second), lifetime/10)):
		}
	}
}
