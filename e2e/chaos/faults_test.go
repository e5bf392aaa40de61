package chaos

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/proxy"
	"github.com/pgoutbox/pgoutbox/e2e/internal/rig"
)

// target is what a kind of fault strikes. Each node, the database and the
// destination suffer one fault at a time; faults on different ones overlap.
type target int

const (
	aConsumer target = iota
	// aCaller is a consumer that is in a detached call.
	aCaller
	aProducer
	aNode
	theDatabase
	theDestination
)

type kind struct {
	name   string
	target target
	// weight is the kind's share of a long schedule.
	weight int
	// severs says that it can end a process or a connection, and so explain a duplicate.
	severs bool
	// longest bounds how long it lasts.
	longest time.Duration
	inject  func(r *run, s strike)
}

// strike is a scheduled fault with its node chosen.
type strike struct {
	step
	node *rig.Node
	// call is the one that aCaller is in.
	call rig.CallToken
}

const (
	killConsumer   = "Kill a consumer"
	freezeConsumer = "Freeze a consumer"
	killCaller     = "Kill a consumer in a detached call"
	freezeCaller   = "Freeze a consumer in a detached call"
	crash          = "Crash and restart PostgreSQL"
	promote        = "Promote the standby"
)

// Freezes and silences last up to two leases, so about half of them depose a holder.
var kinds = []kind{
	{killConsumer, aConsumer, 12, true, time.Second, kill},
	{"Kill a producer", aProducer, 8, true, time.Second, kill},
	{"Shut a consumer down cleanly", aConsumer, 6, false, 0, restart},
	{freezeConsumer, aConsumer, 8, true, 2 * lease, freeze},
	{killCaller, aCaller, 2, true, time.Second, kill},
	{freezeCaller, aCaller, 1, true, 0, freezeUntilFreed},
	{"Freeze a producer", aProducer, 5, true, 2 * lease, freeze},
	{"End a process's backends", aNode, 10, true, 0, endBackends},
	{crash, theDatabase, 2, true, 0, crashDatabase},
	{promote, theDatabase, 1, true, 0, promoteStandby},
	{"Cut connections", aNode, 10, true, 0, network((*proxy.Proxy).Cut)},
	{"Cut connections on the client's side only", aNode, 7, true, 2 * lease, network((*proxy.Proxy).HalfClose)},
	{"Delay connections", aNode, 7, false, lease, network(func(p *proxy.Proxy) { p.Delay(40 * time.Millisecond) })},
	{"Silence connections", aNode, 7, true, 2 * lease, network((*proxy.Proxy).Silence)},
	{"Hold a transaction open", aProducer, 7, false, 2 * lease, holdTransaction},
	{"Destination is down", theDestination, 3, false, time.Second, mood(rig.Down)},
	{"Destination refuses some messages", theDestination, 4, false, time.Second, mood(rig.Flaky)},
	{"Destination accepts, then times out", theDestination, 3, false, time.Second / 2, mood(rig.TimingOut)},
}

func kill(_ *run, s strike) {
	s.node.Kill()
	time.Sleep(s.lasts)
	s.node.Start()
}

func restart(_ *run, s strike) {
	s.node.Stop()
	s.node.Start()
}

func freeze(_ *run, s strike) {
	s.node.Freeze()
	time.Sleep(s.lasts)
	s.node.Thaw()
}

// freezeUntilFreed lets the consumer wake to find that its calls are no longer its own.
func freezeUntilFreed(r *run, s strike) {
	s.node.Freeze()
	r.rig.AwaitFreed(s.call)
	s.node.Thaw()
}

func endBackends(r *run, s strike) {
	r.databaseBusy.Lock()
	defer r.databaseBusy.Unlock()
	s.node.EndBackends()
}

func crashDatabase(r *run, _ strike) { r.onCluster(r.cluster.crashAndRestart) }

func promoteStandby(r *run, _ strike) {
	r.onCluster(func(ctx context.Context) error { return r.cluster.failOver(ctx, r.rig.Redirect) })
}

func (r *run) onCluster(do func(context.Context) error) {
	ctx, cancel := context.WithTimeout(r.t.Context(), rig.Patience)
	defer cancel()
	if err := do(ctx); err != nil {
		r.t.Errorf("the cluster is broken: %v", err)
	}
}

func network(disturb func(*proxy.Proxy)) func(*run, strike) {
	return func(_ *run, s strike) {
		disturb(s.node.Network)
		time.Sleep(s.lasts)
		s.node.Network.Heal()
	}
}

// holdTransaction commits messages long after ones with higher ids, and keeps vacuum from clearing those.
func holdTransaction(r *run, s strike) {
	random := rand.New(rand.NewPCG(r.seed, uint64(s.pick)))
	for deadline := time.Now().Add(rig.Patience); time.Now().Before(deadline); time.Sleep(errorPause) {
		if tx, err := s.node.Begin(everySubscription(random)); err == nil {
			time.Sleep(s.lasts)
			_ = tx.Commit() // the history has the outcome
			return
		}
	}
	r.t.Errorf("%s could not open a transaction", s.node.Process())
}

func mood(mood rig.Mood) func(*run, strike) {
	return func(r *run, s strike) {
		r.rig.SetMood(mood)
		time.Sleep(s.lasts)
		r.rig.SetMood(rig.Healthy)
	}
}
