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
	if call.Detached == 0 && d.rig.isDetached(request) {
		d.rig.record(func(h *history.History, now history.Instant) { h.Calls[index].Detached = now })
	}
	return nil
}

// HangUp records the end of a call.
func (d *Destination) HangUp(call int, _ *struct{}) error {
	d.rig.record(func(h *history.History, now history.Instant) { h.Calls[call].Ended = now })
	return nil
}

// isDetached reports whether the outbox has stored the call as that of a live
// session of its process. It says no while the database is down.
func (r *Rig) isDetached(call wire.Call) (detached bool) {
	const stored = `SELECT EXISTS (SELECT FROM outbox.calls c JOIN outbox.sessions s ON s.id = c.session_id
		WHERE c.id = $1 AND s.pid = $2 AND s.expires_at > now())`
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Second)
	defer cancel()
	return r.db.QueryRow(ctx, stored, call.ID, call.PID).Scan(&detached) == nil && detached
}

// HungCall returns the number of a hung message that the node's process is in a
// detached call for. Such a call does not end by itself, so a fault can be aimed at it.
func (n *Node) HungCall() (number int, ok bool) {
	var running []wire.Call
	n.rig.record(func(h *history.History, now history.Instant) {
		for i, call := range h.Calls {
			if call.Process == n.Process() && call.DetachedAt(now) && h.TroubleOf(call.Number) == history.Hung {
				running = append(running, n.rig.destination.calls[i])
			}
		}
	})
	// After an earlier fault, a call may still run although the outbox has taken it away.
	if i := slices.IndexFunc(running, n.rig.isDetached); i >= 0 {
		return running[i].Number, true
	}
	return 0, false
}

// AwaitCallElsewhere waits until the latest call for a message is not the node's.
// It may be called from any goroutine.
func (r *Rig) AwaitCallElsewhere(n *Node, number int) {
	for deadline := time.Now().Add(Patience); r.latestCaller(number) == n.Process(); time.Sleep(waitRound) {
		if time.Now().After(deadline) {
			r.t.Errorf("nobody took over the call of %s for message %d within %v", n.Process(), number, Patience)
			return
		}
	}
}

func (r *Rig) latestCaller(number int) (process string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, call := range slices.Backward(r.history.Calls) {
		if call.Number == number {
			return call.Process
		}
	}
	return ""
}
