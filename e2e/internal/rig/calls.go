package rig

import (
	"context"
	"slices"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
)

// A consumer waits for a slow or hung call in rounds of this length. So the rig has
// nothing to cancel when the consumer gives up or dies.
const waitRound = 50 * time.Millisecond

// Dial records the start of a call, and answers with its index in the history.
func (d *Destination) Dial(request wire.Call, call *int) error {
	d.rig.record(func(h *history.History, now history.Instant) {
		*call = len(h.Calls)
		h.Calls = append(h.Calls, history.Call{Process: d.process, Number: request.Number, Began: now})
		d.rig.destination.calls = append(d.rig.destination.calls, request)
	})
	return nil
}

// Wait answers that the destination is ready for the call's message, or else lets
// one round pass. Meanwhile it notes whether the call has been detached.
func (d *Destination) Wait(index int, ready *bool) error {
	var call history.Call
	var request wire.Call
	d.rig.record(func(h *history.History, now history.Instant) {
		call, request = h.Calls[index], d.rig.destination.calls[index]
		trouble := troubleNow(h, call.Number)
		*ready = trouble == "" || trouble == history.Slow && now-call.Began >= slowness(call.Number)
	})
	if *ready {
		return nil
	}
	time.Sleep(waitRound)
	if call.Detached != 0 {
		return nil
	}
	if _, ok := d.rig.storedCall(request); ok {
		d.rig.record(func(h *history.History, now history.Instant) { h.Calls[index].Detached = now })
	}
	return nil
}

// HangUp records the end of a call.
func (d *Destination) HangUp(call int, _ *struct{}) error {
	d.rig.record(func(h *history.History, now history.Instant) { h.Calls[call].Ended = now })
	return nil
}

// CallToken is how the outbox's table tells one detached call from all others.
type CallToken int64

// storedCall finds the call in the outbox's table, under a live session of its
// process. It finds nothing while the database is down.
func (r *Rig) storedCall(call wire.Call) (token CallToken, ok bool) {
	const find = `SELECT c.token FROM outbox.calls c JOIN outbox.sessions s ON s.id = c.session_id
		WHERE c.id = $1 AND s.pid = $2 AND s.expires_at > now()`
	// The call that asks must not be held up for long by a database that is failing over.
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
	defer cancel()
	err := r.db.QueryRow(ctx, find, call.ID, call.PID).Scan(&token)
	return token, err == nil
}

// HungCall finds a detached call of the node's process for a hung message. Such a
// call does not end by itself, so a fault can be aimed at it.
func (n *Node) HungCall() (_ CallToken, ok bool) {
	running := func() (requests []wire.Call) {
		n.rig.record(func(h *history.History, now history.Instant) {
			for i, call := range h.Calls {
				if call.Process == n.Process() && call.DetachedAt(now) && h.TroubleOf(call.Number) == history.Hung {
					requests = append(requests, n.rig.destination.calls[i])
				}
			}
		})
		return requests
	}
	// After an earlier fault, a call may run on although the outbox has taken it away,
	// or end while the table is being read.
	for _, request := range running() {
		if token, ok := n.rig.storedCall(request); ok && slices.Contains(running(), request) {
			return token, true
		}
	}
	return 0, false
}

// AwaitFreed waits until the outbox has taken a detached call from its consumer.
// It may be called from any goroutine.
func (r *Rig) AwaitFreed(token CallToken) {
	stuck := awaitNone(func() (n int, err error) {
		err = r.db.QueryRow(r.t.Context(), "SELECT count(*) FROM outbox.calls WHERE token = $1", token).Scan(&n)
		return n, err
	})
	if stuck != 0 {
		r.t.Errorf("nobody freed the detached call %d within %v", token, Patience)
	}
}
