package chaos

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pgoutbox/pgoutbox/e2e/internal/history"
	"github.com/pgoutbox/pgoutbox/e2e/internal/rig"
	"github.com/pgoutbox/pgoutbox/e2e/internal/wire"
)

const (
	lease     = 2 * time.Second
	batchSize = 200

	producers          = 3
	streamsPerProducer = 3
)

// plan sizes a run.
type plan struct {
	seed             uint64
	messages, faults int
	// rate is the most messages a second that the producers offer.
	rate float64
	// bulk is the most by which a transaction's 1 to 60 messages are multiplied. A run's
	// cost lies mostly in its statements and commits, so larger transactions make it quicker.
	bulk    int
	durable bool
}

type run struct {
	plan
	t                    *testing.T
	began                time.Time
	cluster              *cluster
	rig                  *rig.Rig
	producers, consumers []*rig.Node
	committed            atomic.Int64
	// lingered counts the transactions that committed after staying open for long.
	lingered atomic.Int64
	// transactions counts the others.
	transactions atomic.Int64

	nodeBusy                      map[*rig.Node]*sync.Mutex
	databaseBusy, destinationBusy sync.Mutex
}

// execute runs the plan, and fails the test if the history breaks a guarantee.
func execute(t *testing.T, p plan) result {
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("repeat this schedule with -seed %d", p.seed)
		}
	})
	t.Logf("seed %d", p.seed) // for a run that hangs or panics
	r := start(t, p)
	r.torment()
	r.logProgress("the faults have ended")
	for _, producer := range r.producers {
		producer.Stop()
	}
	r.rig.AwaitHealthyKeys()
	r.logProgress("the healthy keys are done")
	r.rig.Relieve()
	r.rig.Drain()
	r.logProgress("the backlog has drained")

	outcome := result{plan: p, took: time.Since(r.began), history: r.rig.Finish()}
	outcome.report = history.Check(outcome.history)
	if err := outcome.report.Err(); err != nil {
		t.Errorf("the history breaks a guarantee:\n%v", err)
		for _, fault := range outcome.history.Faults {
			t.Logf("%v to %v: %s %s", fault.Began, fault.Ended, fault.Kind, fault.Process)
		}
	}
	if got := outcome.report.Committed; got < p.messages || len(outcome.history.Faults) < p.faults {
		t.Errorf("ran %d messages through %d faults, want %d through %d", got, len(outcome.history.Faults), p.messages, p.faults)
	}
	outcome.checkCoverage(t)
	r.logProgress("the history is checked")
	if r.lingered.Load() == 0 {
		t.Error("no producer stayed open for long and then committed")
	}
	r.onCluster(func(ctx context.Context) (err error) {
		outcome.postgres, err = r.cluster.version(ctx)
		return err
	})
	return outcome
}

func start(t *testing.T, p plan) *run {
	r := &run{plan: p, t: t, cluster: startCluster(t, p.durable), nodeBusy: map[*rig.Node]*sync.Mutex{}}
	r.rig = rig.New(t, rig.Config{
		URL: r.cluster.primary.URL(), Topics: topics, Lease: lease, Poll: time.Second / 2, BatchSize: batchSize, Snooze: time.Second / 4,
	})
	for range producers {
		r.producers = append(r.producers, r.rig.Producer())
	}
	// The consumers start on a backlog, so that the patterns' first batches mix topics whatever the faults do.
	random := rand.New(rand.NewPCG(p.seed, math.MaxUint64))
	for range 3 {
		if err := r.transact(r.producers[0], everySubscription(random), commitAtOnce); err != nil {
			t.Fatal(err)
		}
	}
	// The limit is twice a subscription's traffic. So it slows the clearing of a backlog, but
	// its consumer can still keep up with an exclusive topic.
	limited := wire.Tuning{PerSecond: 2 * p.rate / float64(len(subscriptions)), Burst: batchSize}
	for _, tuning := range []wire.Tuning{{ByName: "tenant.0", OneWorker: true}, {FairKeys: true, OneWorker: true}, limited} {
		r.consumers = append(r.consumers, r.rig.TunedConsumer(tuning))
	}
	for _, node := range slices.Concat(r.producers, r.consumers) {
		r.nodeBusy[node] = new(sync.Mutex)
	}
	r.began = time.Now()
	return r
}

// logProgress lets whoever watches a long run tell how far it has come.
func (r *run) logProgress(what string) {
	r.t.Helper()
	r.t.Logf("%v: %s, with %s messages committed", time.Since(r.began).Round(time.Second), what, thousands(int(r.committed.Load())))
}

// torment paces the faults by the messages committed, so that a slow machine
// gets the same mix of traffic and faults as a fast one.
func (r *run) torment() {
	ctx, stopTraffic := context.WithCancel(r.t.Context())
	var traffic, faults sync.WaitGroup
	const streams = producers * streamsPerProducer
	for i := range streams {
		random := rand.New(rand.NewPCG(r.seed, uint64(i+1)))
		traffic.Go(func() { r.produce(ctx, r.producers[i%producers], random, r.rate/streams) })
	}
	for i, producer := range r.producers {
		random := rand.New(rand.NewPCG(r.seed, uint64(streams+i+1)))
		traffic.Go(func() { r.linger(ctx, producer, random) })
	}
	steps := schedule(r.seed, r.faults)
	for i, step := range steps {
		if !r.awaitCommitted((i + 1) * r.messages / len(steps)) {
			break
		}
		if (i+1)%50 == 0 {
			r.logProgress(fmt.Sprintf("fault %d of %d", i+1, len(steps)))
		}
		strike, busy := r.aim(step)
		if busy == nil {
			break
		}
		faults.Go(func() {
			defer busy.Unlock()
			r.inflict(strike)
		})
	}
	faults.Wait()
	stopTraffic()
	traffic.Wait()
}

// awaitCommitted is patient for as long as the producers commit anything, however many messages lie between two faults.
func (r *run) awaitCommitted(messages int) bool {
	seen, progressed := r.committed.Load(), time.Now()
	for ; !r.t.Failed(); time.Sleep(5 * time.Millisecond) {
		switch now := r.committed.Load(); {
		case now >= int64(messages):
			return true
		case now > seen:
			seen, progressed = now, time.Now()
		case time.Since(progressed) > rig.Patience:
			r.t.Errorf("the producers are stuck at %d messages", now)
		}
	}
	return false
}

// aim chooses the node, and takes the lock that keeps other faults off the target.
// It returns no lock if it found no target.
func (r *run) aim(s step) (strike, *sync.Mutex) {
	var candidates []*rig.Node
	switch s.kind.target {
	case theDatabase:
		return strike{step: s}, locked(&r.databaseBusy)
	case theDestination:
		return strike{step: s}, locked(&r.destinationBusy)
	case aCaller:
		return r.aimAtCaller(s)
	case aProducer:
		candidates = r.producers
	case aNode:
		candidates = slices.Concat(r.producers, r.consumers, r.holders())
	case aConsumer:
		candidates = slices.Concat(r.consumers, r.holders())
	}
	node := candidates[s.pick%len(candidates)]
	return strike{step: s, node: node}, locked(r.nodeBusy[node])
}

func locked(mu *sync.Mutex) *sync.Mutex {
	mu.Lock()
	return mu
}

// aimAtCaller does not queue for a node's lock, since the fault that has it may end the call.
func (r *run) aimAtCaller(s step) (strike, *sync.Mutex) {
	for began := time.Now(); time.Since(began) < rig.Patience; time.Sleep(errorPause) {
		for _, node := range r.consumers {
			busy := r.nodeBusy[node]
			if !busy.TryLock() {
				continue
			}
			if call, ok := node.HungCall(); ok {
				return strike{step: s, node: node, call: call}, busy
			}
			busy.Unlock()
		}
	}
	r.t.Errorf("no consumer was in a detached call for %v", rig.Patience)
	return strike{}, nil
}

// holders are listed among the candidates a second time, since they have the most to lose.
func (r *run) holders() (nodes []*rig.Node) {
	for _, topic := range exclusiveTopics {
		holder := r.rig.Holder(topic)
		if holder == nil {
			holder = r.consumers[0]
		}
		nodes = append(nodes, holder)
	}
	return nodes
}

func (r *run) inflict(s strike) {
	fault := history.Fault{Kind: s.kind.name, Severs: s.kind.severs}
	if s.node != nil {
		fault.Process = s.node.Process()
	}
	r.rig.Fault(fault, func() { s.kind.inject(r, s) })
}
